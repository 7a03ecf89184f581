"""Runs a program to its end, within a time limit."""

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

MAX_OUTPUT = 16 << 20
# More than a pipe holds, so one read empties it.
_CHUNK = 1 << 20
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Finished:
    # None if it ran out of time.
    exit_code: int | None
    stdout: bytes
    stderr: bytes


def run_program(
    words: Sequence[str | Path], env: Mapping[str, str], cwd: Path, timeout: float, keep: int = MAX_OUTPUT
) -> Finished:
    """Run a program with no input, and kill what it leaves behind. Raises OSError if it does not start."""
    child = subprocess.Popen(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        env=env,
        start_new_session=True,
    )
    try:
        return wait_for_exit(child, timeout, keep=keep)
    finally:
        _kill_group(child)


def wait_for_exit(
    child: subprocess.Popen[bytes], timeout: float, *, input: bytes = b"", keep: int = MAX_OUTPUT
) -> Finished:
    """Wait for a child that leads a process group, and kill the group if it is late.

    Of each pipe only the last `keep` bytes are kept. The end of a pipe is not waited for, since a process
    left in the background holds it open.
    """
    deadline = time.monotonic() + timeout
    stdout = bytearray()
    stderr = bytearray()
    with child, selectors.DefaultSelector() as selector:
        if child.stdin:
            os.set_blocking(child.stdin.fileno(), False)
            selector.register(child.stdin, selectors.EVENT_WRITE, bytearray(input))
        for pipe, output in ((child.stdout, stdout), (child.stderr, stderr)):
            if pipe:
                selector.register(pipe, selectors.EVENT_READ, output)
        try:
            over = False
            while selector.get_map() and not over:
                # Judged first, so that the pipes are read once more after the exit.
                over = child.poll() is not None or time.monotonic() > deadline
                for key, _ in selector.select(0 if over else _POLL_SECONDS):
                    is_input = key.fileobj is child.stdin
                    if not (
                        _write_some(key.fd, key.data) if is_input else _read_some(key.fd, key.data, keep)
                    ):
                        selector.unregister(key.fileobj)
                        if is_input and child.stdin:
                            child.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(deadline - time.monotonic())
            return Finished(child.returncode, bytes(stdout), bytes(stderr))
        finally:
            if child.returncode is None:
                _kill_group(child)


def _write_some(pipe: int, rest: bytearray) -> bool:
    """Write what the pipe takes, and return whether there is more to write."""
    try:
        del rest[: os.write(pipe, rest)]
    except BrokenPipeError:
        return False
    return bool(rest)


def _read_some(pipe: int, output: bytearray, keep: int) -> bool:
    """Read what the pipe holds, and return whether more may come."""
    chunk = os.read(pipe, _CHUNK)
    output += chunk
    del output[:-keep]
    return bool(chunk)


def _kill_group(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
