"""Counts one model call's tokens as its answer passes, and keeps the meter's reading up to date."""

import contextlib
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from turnkeeper.api.sessions import Usage
from turnkeeper.sandbox.gateway.meter import Meter, ModelFailure
from turnkeeper.sandbox.gateway.model_apis import Json, ModelApi

_BYTES_PER_TOKEN = 4
# Most of an event is its envelope.
_EVENT_BYTES_PER_TOKEN = 16
# An image costs a few thousand tokens at most, however long its base64 is.
_LONG_BASE64 = re.compile(rb"(?<![\w+/])([\w+/]{8000})[\w+/]+")
_MAX_MESSAGE = 2000


class Tally:
    def __init__(self, meter: Meter, api: ModelApi) -> None:
        self._meter = meter
        self._api = api
        self._counted = Usage()
        self._is_final = False
        # Whether the provider has ended its answer, or given an error in its place.
        self.has_ended = False
        self._unfinished = b""
        self._answer_bytes = 0
        reading = meter.read()
        self._number = reading.calls + 1
        meter.write(replace(reading, calls=self._number))

    def count_stream(self, chunk: bytes) -> None:
        """Count the next piece of a stream of server-sent events."""
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self.count_event(line.removeprefix(b"data:"))

    def count_event(self, data: bytes) -> None:
        """Count one event, or an answer that is not streamed."""
        self._answer_bytes += len(data)
        event = _decode(data)
        if event.get("error"):
            self.has_ended = True
            self.fail(502, read_error_message(data))
            return
        usage = self._api.read_usage(event, self._counted)
        self._is_final |= self._api.is_final(event)
        if self._api.is_ending(event):
            self.has_ended = True
            self._add(usage, failure=None)
        elif usage != self._counted:
            self._add(usage)

    def fail(self, status: int, message: str, **details: Any) -> None:
        """Record that the call failed. `details` are further fields of `ModelFailure`."""
        failure = ModelFailure(call=self._number, status=status, message=message, **details)
        self._add(self._counted, failure=failure)

    def settle(self, request: bytes) -> None:
        """Charge an estimate if the final count never came, so that hanging up does not make a call free."""
        if self._is_final:
            return
        self._is_final = True
        counted = self._counted
        input_tokens = counted.input_tokens or len(_LONG_BASE64.sub(rb"\1", request)) // _BYTES_PER_TOKEN
        output_tokens = max(counted.output_tokens, self._answer_bytes // _EVENT_BYTES_PER_TOKEN)
        estimate = replace(
            counted,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            total_tokens=input_tokens + output_tokens,
        )
        self._add(estimate, estimated=self._meter.read().estimated + 1)

    def _add(self, usage: Usage, **changes: object) -> None:
        reading = self._meter.read()
        self._meter.write(replace(reading, usage=reading.usage + usage - self._counted, **changes))
        self._counted = usage


def read_error_message(body: bytes) -> str:
    error = _decode(body).get("error")
    message = error.get("message") if isinstance(error, dict) else error
    return str(message or body.decode(errors="replace"))[:_MAX_MESSAGE]


def _decode(data: bytes) -> Json:
    with contextlib.suppress(ValueError, msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(data, type=Json)
    return {}
