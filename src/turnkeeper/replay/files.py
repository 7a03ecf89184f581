"""The lines of a file, plain or compressed, without ever holding the whole."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import zstandard

from turnkeeper.api.errors import TurnkeeperError

MAX_LINE_BYTES = 128 << 20
_BUFFER = 1 << 16
# Stands for whatever could not be unpacked, so that it is reported as a damaged line is.
_LOST = b"\0"


def open_source(path: Path) -> io.BufferedReader:
    try:
        return io.BufferedReader(io.FileIO(path), _BUFFER)
    except OSError as error:
        raise TurnkeeperError.of("invalid_request", f"{path} cannot be read: {error.strerror}.") from error


def read_lines(file: io.BufferedReader) -> Iterator[bytes]:
    """Yield a file's lines, decompressed.

    Compression is told by content: Codex uses zstd, and people use gzip.
    """
    with ExitStack() as stack:
        magic = file.peek(4)[:4]
        reader = file
        if magic == zstandard.FRAME_HEADER:
            unpacked = zstandard.ZstdDecompressor().stream_reader(
                file, read_across_frames=True, closefd=False
            )
            reader = stack.enter_context(io.BufferedReader(unpacked, _BUFFER))
        elif magic.startswith(b"\x1f\x8b"):
            reader = stack.enter_context(gzip.GzipFile(fileobj=file))  # type: ignore[arg-type]
        try:
            for line in iter(partial(reader.readline, MAX_LINE_BYTES), b""):
                if len(line) == MAX_LINE_BYTES:
                    detail = f"The source has a line of {MAX_LINE_BYTES >> 20} MiB or more."
                    raise TurnkeeperError.of("format_unknown", detail)
                yield line
        except (EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError):
            yield _LOST
