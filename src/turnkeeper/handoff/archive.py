"""The container: a zip file whose manifest gives the size and SHA-256 of every other file in it."""

import contextlib
import hashlib
import io
import stat
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.workspace.snapshot.blobs import CHUNK
from turnkeeper.workspace.snapshot.state import Sha256

VERSION = 1
MANIFEST = "manifest.json"
# Of what is read whole: the zip's table of contents, and each JSON file.
MAX_LISTING_BYTES = 64 << 20

# The other methods cannot be unpacked a piece at a time.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
# What `zipfile` raises for damage; RuntimeError also covers encryption and unknown features.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)


class Member(Struct, frozen=True, forbid_unknown_fields=True):
    size: Annotated[int, Meta(ge=0)]
    sha256: Sha256


class _Heading(Struct, frozen=True):
    format: Literal["turnkeeper-handoff"]
    version: Annotated[int, Meta(ge=1)]


class Manifest(_Heading, frozen=True, forbid_unknown_fields=True):
    files: dict[str, Member]


def damaged(detail: str) -> TurnkeeperError:
    return TurnkeeperError.of("handoff_invalid", detail)


def require_within(size: int, limit: int, what: str = "The handoff", hint: str | None = None) -> None:
    if size > limit:
        detail = f"{what} unpacks to {size:,} bytes or more; the limit is {limit:,}."
        raise TurnkeeperError.of("handoff_too_large", detail, hint=hint)


def _copy(source: IO[bytes], target: IO[bytes] | None) -> Member:
    digest = hashlib.sha256()
    size = 0
    while chunk := source.read(CHUNK):
        digest.update(chunk)
        size += len(chunk)
        if target:
            target.write(chunk)
    return Member(size, digest.hexdigest())


def write_archive(folder: Path, names: list[str], output: IO[bytes]) -> None:
    files = {}
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in names:
            large = (folder / name).stat().st_size > zipfile.ZIP64_LIMIT // 2
            with (folder / name).open("rb") as source, archive.open(name, "w", force_zip64=large) as target:
                files[name] = _copy(source, target)
        manifest = Manifest("turnkeeper-handoff", VERSION, files)
        archive.writestr(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))


class _BoundedReader(io.BufferedReader):
    """A file that refuses large reads.

    `zipfile` reads a table of contents in one piece, whatever size the file claims for it.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        require_within(size or 0, MAX_LISTING_BYTES, "The handoff's table of contents")
        return super().read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_SET and offset < 0:
            raise zipfile.BadZipFile("an entry lies before the beginning")
        return super().seek(offset, whence)


class Archive:
    """An open handoff.

    Its entries match its manifest in name, kind and size. `check` compares the contents.
    """

    def __init__(self, zip: zipfile.ZipFile, limit: int) -> None:
        self._zip = zip
        entries = zip.infolist()
        for entry in entries:
            _check_entry(entry)
        for name, count in Counter(zip.namelist()).items():
            if count > 1:
                raise damaged(f"{name!r} is in the archive {count} times.")
        require_within(sum(entry.file_size for entry in entries), limit)
        self.files = self._manifest().files
        sizes = {entry.filename: entry.file_size for entry in entries if entry.filename != MANIFEST}
        for name in sorted(sizes.keys() - self.files.keys()):
            raise damaged(f"{name!r} is an extra file, which the manifest does not list.")
        for name, member in self.files.items():
            if name not in sizes:
                raise damaged(f"{name!r} is missing.")
            if sizes[name] != member.size:
                raise damaged(f"{name!r} has {sizes[name]:,} bytes; the manifest says {member.size:,}.")

    def open(self, name: str) -> IO[bytes]:
        return self._zip.open(name)

    def read(self, name: str, limit: int = MAX_LISTING_BYTES) -> bytes:
        if name not in self._zip.NameToInfo:
            raise damaged(f"{name!r} is missing.")
        size = self._zip.getinfo(name).file_size
        require_within(size, limit, name)
        # With no size, a false one in the archive would not bound what is inflated.
        with self.open(name) as content:
            return content.read(size)

    def check(self, name: str, copy: IO[bytes] | None = None) -> None:
        with self.open(name) as content:
            if _copy(content, copy) != self.files[name]:
                raise damaged(f"{name!r} was changed: its SHA-256 is not the manifest's.")

    def _manifest(self) -> Manifest:
        text = self.read(MANIFEST)
        try:
            version = msgspec.json.decode(text, type=_Heading).version
            if version > VERSION:
                detail = f"The handoff's format has version {version}; this Turnkeeper reads {VERSION}."
                raise TurnkeeperError.of("handoff_too_new", detail)
            return msgspec.json.decode(text, type=Manifest)
        except UNREADABLE as error:
            raise damaged(f"{MANIFEST}: {error}") from error


def _check_entry(entry: zipfile.ZipInfo) -> None:
    name = entry.orig_filename
    path = PurePosixPath(entry.orig_filename)
    if path.is_absolute() or ".." in path.parts or "\\" in name or "\0" in name:
        raise damaged(f"The path {name!r} escapes the archive.")
    kind = stat.S_IFMT(entry.external_attr >> 16)
    if kind not in (0, stat.S_IFREG):
        raise damaged(f"{name!r} is {'a link' if kind == stat.S_IFLNK else 'something else'}, not a file.")
    if entry.compress_type not in _METHODS:
        raise damaged(f"{name!r} is compressed by a method that handoffs do not use.")


@contextlib.contextmanager
def open_archive(path: Path, limit: int) -> Iterator[Archive]:
    try:
        with _BoundedReader(io.FileIO(path)) as file, zipfile.ZipFile(file) as zip:
            yield Archive(zip, limit)
    except _DAMAGE as error:
        raise damaged(f"The handoff cannot be unpacked: {error}.") from error
