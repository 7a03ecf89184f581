"""Reads the files of a working tree without ever following a link."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple

from turnkeeper.nofollow import FolderPermissions, open_content, open_parent
from turnkeeper.workspace.objects import Entry, compute_blob_id, to_git_mode
from turnkeeper.workspace.paths import list_parent_folders


class Version(NamedTuple):
    """A file as it is on disk."""

    entry: Entry
    permissions: int
    size: int


# A device, a socket or a FIFO, which equals nothing in a checkpoint.
_SPECIAL = Version(Entry("special", ""), 0, 0)


def read_version(name: str | Path, algorithm: str, folder: int | None = None) -> Version | None:
    """Hash a file or a link. None if there is nothing there, or a folder."""
    try:
        status = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            return None
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return _SPECIAL
        with open_content(name, folder) as content:
            entry = Entry(to_git_mode(status.st_mode), compute_blob_id(content, algorithm))
    except FileNotFoundError:
        return None
    return Version(entry, status.st_mode & 0o777, status.st_size)


def walk_files(top: Path) -> Iterator[str]:
    """Yield all but the folders beneath `top`, relative to it."""
    for parent, folders, files in os.walk(top):
        links = (name for name in folders if os.path.islink(f"{parent}/{name}"))
        yield from (os.path.relpath(f"{parent}/{name}", top) for name in (*files, *links))


def list_files_at(root: Path, path: str) -> list[str]:
    """Return a file's own path, or those of the files in a folder, whose path ends in a slash."""
    return [path + name for name in walk_files(root / path)] if path.endswith("/") else [path]


def fingerprint(root: Path, path: str) -> str:
    """Return a digest that changes when a file is written, added or replaced, whatever the clock says."""
    statuses = ((file, os.lstat(root / file)) for file in sorted(list_files_at(root, path)))
    facts = [(file, status.st_size, status.st_mtime_ns) for file, status in statuses]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


class WorkingTree:
    def __init__(self, root: Path) -> None:
        self.root = root

    def version(self, path: str, algorithm: str) -> Version | None:
        """Hash the file at a path. None if there is nothing there, or a folder."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self.parent(path) as (folder, name):
            return read_version(name, algorithm, folder)
        return None

    def open(self, path: str) -> IO[bytes]:
        with self.parent(path) as (folder, name):
            return open_content(name, folder)

    def read(self, path: str, limit: int) -> bytes | None:
        """Return a file's bytes, or a link's target. None if it cannot be read, or is over the limit."""
        with contextlib.suppress(OSError), self.open(path) as file:
            content = file.read(limit + 1)
            return content if content is not None and len(content) <= limit else None
        return None

    def find_obstacles(self, path: str) -> Iterator[str]:
        """Yield what must go for a file to be put here, other than a file of the same name."""
        for name in (*(folder[:-1] for folder in list_parent_folders(path)), path):
            if os.path.islink(self.root / name) or not os.path.isdir(self.root / name):
                if name != path and os.path.lexists(self.root / name):
                    yield name
                return
        yield from (f"{path}/{name}" for name in walk_files(self.root / path))

    def remove_empty_folders(self, path: str, *, keep: str = "") -> None:
        """Remove the folders around a path while they are empty, down to `keep`."""
        with contextlib.suppress(OSError):
            for emptied in reversed(
                [name for name in list_parent_folders(path) if not keep.startswith(name)]
            ):
                with self.parent(emptied[:-1]) as (folder, name):
                    os.rmdir(name, dir_fd=folder)

    def parent(
        self, path: str, create: FolderPermissions | None = None
    ) -> AbstractContextManager[tuple[int, str]]:
        return open_parent(self.root, path, create)
