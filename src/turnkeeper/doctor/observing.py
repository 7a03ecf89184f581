"""Runs one check within a time limit, and records what happened without judging it."""

import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

import msgspec

from turnkeeper.api.admin import Check, Fault, Observation
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.process.running import run_program

MAX_READ = 1 << 20


def failed(check: Check, command: str, fault: Fault, reason: str) -> Observation:
    return Observation(check, command, None, stderr=reason, fault=fault)


def decode_output(check: Check, command: str, exit_code: int, stdout: bytes, stderr: bytes) -> Observation:
    try:
        return Observation(check, command, exit_code, stdout.decode(), stderr.decode())
    except UnicodeDecodeError as error:
        return Observation(check, command, exit_code, stderr=str(error), fault="undecodable")


def observe_program(
    check: Check, words: Sequence[str], environment: Mapping[str, str], folder: Path, limit: float
) -> Observation:
    command = shlex.join(words)
    try:
        done = run_program(words, environment, folder, limit, keep=MAX_READ)
    except OSError as error:
        return failed(check, command, "not_run", str(error))
    if done.exit_code is None:
        return failed(check, command, "timeout", f"No result in {limit:g} seconds.")
    return decode_output(check, command, done.exit_code, done.stdout, done.stderr)


def inspect(check: Check, command: str, look: Callable[[], object], limit: float) -> Observation:
    """Run a check in this process. Its output is JSON: the facts, or with exit code 1 a `Problem`."""
    result: Future[object] = Future()

    def work() -> None:
        try:
            result.set_result(look())
        except Exception as error:
            result.set_exception(error)

    # A daemon, so that a file system that hangs cannot keep the command from exiting.
    threading.Thread(target=work, daemon=True).start()
    try:
        try:
            exit_code = 0
            output = result.result(limit)
        except TurnkeeperError as error:
            exit_code = 1
            output = error.problem
        return Observation(check, command, exit_code, msgspec.json.encode(output).decode())
    except TimeoutError:
        return failed(check, command, "timeout", f"No result in {limit:g} seconds.")
    except UnicodeError as error:
        return failed(check, command, "undecodable", str(error))
    except Exception as error:
        # Whatever is wrong with this part of the set-up, the other checks must still be made.
        return failed(check, command, "not_run", f"{type(error).__name__}: {error}")
