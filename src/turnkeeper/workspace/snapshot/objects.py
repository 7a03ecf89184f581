"""Git's objects in bulk, as streams."""

import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO

from turnkeeper.workspace.git import Git
from turnkeeper.workspace.snapshot.blobs import CHUNK

_OFFSET_DELTA = 6
_NAMED_DELTA = 7


def as_lines(words: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{word}\n" for word in words))


@contextmanager
def stream_output(git: Git, *arguments: str, input: bytes = b"") -> Iterator[IO[bytes]]:
    """Yield what a command prints. Read it to its end, or raise: git then ends on the closed pipe."""
    reading, writing = os.pipe()

    def run() -> None:
        with open(writing, "wb") as output:
            git.run(*arguments, input=input, output=output)

    with ThreadPoolExecutor(1) as thread, open(reading, "rb") as stream:
        running = thread.submit(run)
        yield stream
        running.result()


def read_pieces(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Read the next `size` bytes. There is always one piece, even if it is empty."""
    for left in range(size, 0, -CHUNK) or [0]:
        yield stream.read(min(left, CHUNK))


def read_objects(
    git: Git, ids: Iterable[str], *, skip_missing: bool = False
) -> Iterator[tuple[str, str, bytes]]:
    """Yield each object's content, in pieces, with its id and its kind."""
    with stream_output(git, "cat-file", "--batch", input=as_lines(ids)) as stream:
        while header := stream.readline().decode().split():
            if skip_missing and header[1] == "missing":
                continue
            id, kind, size = header
            for piece in read_pieces(stream, int(size)):
                yield id, kind, piece
            stream.read(1)


def measure_unpacked(pack: IO[bytes], object_format: str, limit: int) -> int:
    """Return the size of a pack's objects, or some number above `limit`. Raises ValueError if it is no pack.

    Git has no such limit: it would build whatever a few bytes of delta describe.
    """
    reader = _PackReader(pack)
    total = 0
    header = reader.take(12)
    if not header.startswith(b"PACK"):
        raise ValueError("it is not a git pack")
    for _ in range(int.from_bytes(header[8:])):
        first, *rest = reader.number()
        kind = first >> 4 & 7
        size = first & 15 | _little_endian(rest) << 4
        if total + size > limit:
            return total + size
        if kind == _OFFSET_DELTA:
            reader.number()
        elif kind == _NAMED_DELTA:
            reader.take(hashlib.new(object_format).digest_size)
        beginning = reader.inflate(size)
        if kind in (_OFFSET_DELTA, _NAMED_DELTA):
            # A delta opens with the size of its base, then of its result.
            beginning = beginning[len(_read_varint(beginning)) :]
            size = max(size, _little_endian(_read_varint(beginning)))
        total += size
    return total


def _read_varint(data: bytes) -> bytes:
    """Return a number of variable length: each byte but its last has the top bit set."""
    for index, byte in enumerate(data):
        if byte < 0x80:
            return data[: index + 1]
    raise ValueError("a number in the pack does not end")


def _little_endian(digits: Iterable[int]) -> int:
    return sum((digit & 0x7F) << 7 * place for place, digit in enumerate(digits))


class _PackReader:
    _NUMBER_BYTES = 10
    # Small, because what an object leaves over of it is copied.
    _READ = 1 << 14

    def __init__(self, pack: IO[bytes]) -> None:
        self._pack = pack
        self._ahead = b""

    def _peek(self, size: int) -> bytes:
        if len(self._ahead) < size:
            self._ahead += self._pack.read(self._READ)
        if len(self._ahead) < size:
            raise ValueError("the pack is cut short")
        return self._ahead[:size]

    def take(self, size: int) -> bytes:
        taken = self._peek(size)
        self._ahead = self._ahead[size:]
        return taken

    def number(self) -> bytes:
        return self.take(len(_read_varint(self._peek(self._NUMBER_BYTES))))

    def inflate(self, size: int) -> bytes:
        """Pass over an object's data, and return how it begins."""
        inflater = zlib.decompressobj()
        beginning = b""
        while not inflater.eof:
            self._peek(1)
            piece = inflater.decompress(self._ahead, CHUNK)
            self._ahead = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            beginning += piece[: 2 * self._NUMBER_BYTES - len(beginning)]
            if (size := size - len(piece)) < 0:
                raise ValueError("an object in the pack is larger than it says")
        return beginning
