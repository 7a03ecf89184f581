"""Checks values against callers' JSON Schemas. Codex passes `output_schema` on, and checks nothing."""

import asyncio
import json
import signal
import subprocess
import sys
from typing import Any

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.nesting import MAX_DOCUMENT_DEPTH, is_too_deep

DEADLINE_SECONDS = 10
MAX_REASON = 500


def check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import validators

    try:
        validators.validator_for(schema).check_schema(schema)
    # On an odd schema, jsonschema raises whatever Python does.
    except Exception as error:
        detail = f"The schema is not valid JSON Schema: {getattr(error, 'message', error)}"
        raise TurnkeeperError.of("invalid_request", detail[:MAX_REASON]) from error


async def find_mismatch(value: Any, schema: dict[str, Any]) -> str | None:
    """Why a value does not fit a schema; None if it does."""
    # A pattern or a reference can take exponential time, and only a process can be made to stop.
    unbounded = any(word in msgspec.json.encode(schema) for word in (b'"pattern', b'Ref"', b'"$ref"'))
    return await asyncio.to_thread(_mismatch_apart if unbounded else _mismatch, value, schema)


async def parse_output(reply: str, schema: dict[str, Any]) -> Any:
    try:
        output = msgspec.json.decode(reply)
    except (msgspec.DecodeError, RecursionError) as error:
        raise TurnkeeperError.of("output_invalid", f"The reply is not JSON: {error}") from error
    if is_too_deep(output, MAX_DOCUMENT_DEPTH):
        raise TurnkeeperError.of(
            "output_invalid", f"The reply is nested more than {MAX_DOCUMENT_DEPTH} deep."
        )
    if reason := await find_mismatch(output, schema):
        raise TurnkeeperError.of("output_invalid", reason)
    return output


def _mismatch(value: Any, schema: dict[str, Any]) -> str | None:
    from jsonschema import exceptions, validators
    from referencing import Registry

    try:
        # An empty registry: the default one would fetch a `$ref` from the network.
        validator = validators.validator_for(schema)(schema, registry=Registry())
        error = exceptions.best_match(validator.iter_errors(value))
    except Exception as failure:
        return f"the schema cannot be applied: {failure}"[:MAX_REASON]
    return None if error is None else f"{error.json_path}: {error.message}"[:MAX_REASON]


def _mismatch_apart(value: Any, schema: dict[str, Any]) -> str | None:
    command, question = [sys.executable, "-P", "-m", __name__], msgspec.json.encode([value, schema])
    try:
        answer = subprocess.check_output(command, input=question, cwd="/")
    except subprocess.CalledProcessError:
        return f"the schema could not be applied in {DEADLINE_SECONDS} seconds; simplify its patterns"
    return msgspec.json.decode(answer, type=str | None)


if __name__ == "__main__":
    # Its own deadline, which holds even if the server is killed meanwhile.
    signal.alarm(DEADLINE_SECONDS)
    print(json.dumps(_mismatch(*json.load(sys.stdin.buffer))))
