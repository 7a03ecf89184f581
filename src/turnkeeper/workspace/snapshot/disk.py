"""Reads and writes the files of a work tree without following a link, wherever in a path it is."""

import contextlib
import errno
import hashlib
import io
import os
import shutil
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

import msgspec

from turnkeeper.nofollow import open_file, open_parent, usual_permissions
from turnkeeper.workspace.snapshot.blobs import CHUNK
from turnkeeper.workspace.snapshot.state import MAX_PATH, WorkFile, decode_path, list_parents

# The mode of a file until it is whole.
_HALF_WRITTEN = 0o400


def _open_parent(root: Path, path: str, *, create: bool = False) -> AbstractContextManager[tuple[int, str]]:
    """Yield the open folder that holds a path, and the name in it."""
    # With the dot, the root itself may be a link.
    return open_parent(f"{root}/.", decode_path(path), usual_permissions if create else None)


def lstat_at(root: Path, path: str) -> os.stat_result | None:
    try:
        with _open_parent(root, path) as (folder, name):
            return os.lstat(name, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG):
            return None
        raise


def read_file(root: Path, path: str, keep: Callable[[IO[bytes]], str]) -> WorkFile:
    """Read what lies at a path.

    `keep` is given the content, and names it. A folder, a socket or the like counts as absent.
    """
    found = lstat_at(root, path)
    if found is None or not (stat.S_ISLNK(found.st_mode) or stat.S_ISREG(found.st_mode)):
        return WorkFile(path)
    with _open_parent(root, path) as (folder, name):
        if stat.S_ISLNK(found.st_mode):
            return WorkFile(path, keep(io.BytesIO(os.readlink(os.fsencode(name), dir_fd=folder))), link=True)
        with open_file(name, folder) as file:
            return WorkFile(path, keep(file), mode=found.st_mode & 0o777)


def _sha256(content: Any) -> str:
    return hashlib.file_digest(content, "sha256").hexdigest()


def is_there(root: Path, file: WorkFile) -> bool:
    return read_file(root, file.path, _sha256) == msgspec.structs.replace(file, intent_to_add=False)


def is_half_written(root: Path, path: str, source: Path) -> bool:
    """Return whether `write_file` was stopped there, so that the file holds nothing but the start of
    `source`.
    """
    found = lstat_at(root, path)
    if found is None or found.st_mode != stat.S_IFREG | _HALF_WRITTEN:
        return False
    with (root / decode_path(path)).open("rb") as part, source.open("rb") as whole:
        return all(piece == whole.read(len(piece)) for piece in iter(lambda: part.read(CHUNK), b""))


def write_file(root: Path, file: WorkFile, content: IO[bytes]) -> None:
    """Create the file. Fails if the path exists."""
    with _open_parent(root, file.path, create=True) as (folder, name):
        if file.link:
            os.symlink(content.read(MAX_PATH), name, dir_fd=folder)
            return
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _HALF_WRITTEN, dir_fd=folder)
        with open(descriptor, "wb") as target:
            shutil.copyfileobj(content, target)
            target.flush()
            os.fchmod(target.fileno(), file.mode)


def remove_file(root: Path, path: str) -> None:
    """Remove a file, and the folders that this leaves empty.

    A folder in its place goes only if empty.
    """
    found = lstat_at(root, path)
    if found and not stat.S_ISDIR(found.st_mode):
        with _open_parent(root, path) as (folder, name):
            os.unlink(name, dir_fd=folder)
    for emptied in (path, *reversed(list_parents(path))) if found else ():
        with contextlib.suppress(OSError), _open_parent(root, emptied) as (folder, name):
            os.rmdir(name, dir_fd=folder)
