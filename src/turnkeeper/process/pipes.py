"""The FIFO that we write to Codex, and the spool file that we read its output from."""

import asyncio
import contextlib
import ctypes
import json
import mmap
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

READ_SIZE = 1 << 20
# Less is not worth a change to the file system.
FREE_SIZE = 64 << 10
_FALLOC_FL_KEEP_SIZE = 1
_LIBC = ctypes.CDLL(None)


def encode_frame(frame: dict[str, Any]) -> bytes:
    # ASCII only: Codex exits if a crash cuts a write inside a UTF-8 character.
    return json.dumps(frame, separators=(",", ":")).encode()


class Fifo:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    async def write(self, line: bytes, timeout: float, reader_alive: Callable[[], bool]) -> None:
        """Write one line. Raises TimeoutError if a Codex that is alive stops reading."""
        rest = memoryview(line + b"\n")
        deadline = time.monotonic() + timeout
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                if not reader_alive():
                    return
                if time.monotonic() > deadline:
                    raise TimeoutError from None
                await asyncio.sleep(0.001)

    def close(self) -> None:
        os.close(self._descriptor)


class Spool:
    """Reads whole lines from a file that a child process appends to."""

    def __init__(self, path: Path, offset: int) -> None:
        self._descriptor = os.open(path, os.O_RDWR)
        # The end of the last whole line that was read.
        self.offset = offset
        self._unfinished = bytearray()
        self._freed = 0
        self._reserved_to = 0

    @property
    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read_lines(self, until: int | None = None) -> list[bytes]:
        """Return the next whole lines: about `READ_SIZE` of them, or one longer line."""
        end = self.size if until is None else until
        while (start := self.offset + len(self._unfinished)) < end:
            chunk = os.pread(self._descriptor, min(end - start, READ_SIZE), start)
            if not chunk:
                break
            *lines, rest = chunk.split(b"\n")
            if lines:
                lines[0] = bytes(self._unfinished) + lines[0]
                self.offset = start + len(chunk) - len(rest)
                self._unfinished = bytearray(rest)
                return lines
            self._unfinished += chunk
        return []

    def reserve(self, room: int) -> None:
        """Allocate `room` bytes past the end, so that appending outlasts a full disk. Only Linux can."""
        end = self.size
        if sys.platform == "linux" and self._reserved_to - end < room // 2:
            # `os.posix_fallocate` would move the end, which is where Codex writes.
            span = ctypes.c_int64(end), ctypes.c_int64(room)
            if _LIBC.fallocate(self._descriptor, _FALLOC_FL_KEEP_SIZE, *span) == 0:
                self._reserved_to = end + room

    def free(self, before: int) -> None:
        """Punch a hole where output has been journaled. Truncating would lose what Codex writes next."""
        end = before - before % mmap.ALLOCATIONGRANULARITY
        if end - self._freed >= FREE_SIZE and hasattr(mmap, "MADV_REMOVE"):
            with (
                # Not every file system can do it; the spool then goes with its home.
                contextlib.suppress(OSError),
                mmap.mmap(self._descriptor, end - self._freed, offset=self._freed) as read,
            ):
                read.madvise(mmap.MADV_REMOVE)
            self._freed = end

    def close(self) -> None:
        os.close(self._descriptor)
