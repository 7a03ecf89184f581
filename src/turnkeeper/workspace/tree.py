"""Reads and writes files in a working tree without ever following a link.

This runs outside the sandbox, while a command left in the background may swap a folder for a link.
"""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from turnkeeper.workspace.objects import EXECUTABLE, FILE, LINK
from turnkeeper.workspace.scope import folders_of

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Version(NamedTuple):
    mode: str
    content: bytes


# A device, a socket or a FIFO, which equals nothing in a checkpoint.
_SPECIAL = Version("special", b"")


class WorkingTree:
    def __init__(self, root: Path) -> None:
        self.root = root

    def read(self, path: str) -> Version | None:
        """None if there is nothing there, or a folder."""
        try:
            with self._parent(path) as (folder, name):
                mode = os.lstat(name, dir_fd=folder).st_mode
                if stat.S_ISLNK(mode):
                    return Version(LINK, os.fsencode(os.readlink(name, dir_fd=folder)))
                if not stat.S_ISREG(mode):
                    return None if stat.S_ISDIR(mode) else _SPECIAL
                with open(
                    os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb"
                ) as file:
                    return Version(EXECUTABLE if mode & stat.S_IXUSR else FILE, file.read())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def in_the_way(self, path: str) -> Iterator[str]:
        """What would have to go for a file to be put here, other than a file of the same name."""
        for name in (*(folder[:-1] for folder in folders_of(path)), path):
            if os.path.islink(self.root / name) or not os.path.isdir(self.root / name):
                if name != path and os.path.lexists(self.root / name):
                    yield name
                return
        for parent, folders, files in os.walk(self.root / path):
            links = (name for name in folders if os.path.islink(f"{parent}/{name}"))
            yield from (os.path.relpath(f"{parent}/{name}", self.root) for name in (*files, *links))

    def write(self, path: str, version: Version) -> None:
        """At once. A file that is replaced keeps its permissions, which git does not record."""
        with self._parent(path, create=True) as (folder, name):
            draft, old = f".turnkeeper-{secrets.token_hex(8)}", 0
            with contextlib.suppress(FileNotFoundError):
                old = os.lstat(name, dir_fd=folder).st_mode
            if stat.S_ISDIR(old):
                for _, folders, _, inner in os.fwalk(name, topdown=False, dir_fd=folder):
                    for empty in folders:
                        os.rmdir(empty, dir_fd=inner)
                os.rmdir(name, dir_fd=folder)
            try:
                _create(folder, draft, version, old if stat.S_ISREG(old) else None)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
                raise

    def delete(self, path: str, *, keep: str = "") -> None:
        """Also the folders that this leaves empty, down to `keep`."""
        with self._parent(path) as (folder, name):
            os.unlink(name, dir_fd=folder)
        with contextlib.suppress(OSError):
            for emptied in reversed([name for name in folders_of(path) if not keep.startswith(name)]):
                with self._parent(emptied[:-1]) as (folder, name):
                    os.rmdir(name, dir_fd=folder)

    @contextmanager
    def _parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        *parents, name = path.split("/")
        folder = os.open(self.root, _FOLDER)
        try:
            for parent in parents:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(parent, dir_fd=folder)
                outer, folder = folder, os.open(parent, _FOLDER, dir_fd=folder)
                os.close(outer)
            yield folder, name
        finally:
            os.close(folder)


def _create(folder: int, name: str, version: Version, like: int | None) -> None:
    if version.mode == LINK:
        os.symlink(version.content, name, dir_fd=folder)
        return
    runs = version.mode == EXECUTABLE
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if runs else 0o666, dir_fd=folder)
    with open(descriptor, "wb") as file:
        if like is not None:
            # Whoever may read it may run it.
            os.fchmod(descriptor, like & 0o666 | (runs * (like & 0o444) >> 2))
        file.write(version.content)
