"""Opens files without following a link, wherever in a path it is.

This runs outside the sandbox, while a command left in the background may swap a folder for a link.
"""

import contextlib
import io
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

# Given a folder's path, which ends in a slash.
FolderPermissions = Callable[[str], int]

_SEARCH_ONLY = getattr(os, "O_PATH", os.O_RDONLY)


def usual_permissions(folder: str) -> int:
    """Leave it to the umask."""
    return 0o777


@contextlib.contextmanager
def open_parent(
    root: str | Path, path: str, create: FolderPermissions | None = None, *, search_only: bool = False
) -> Iterator[tuple[int, str]]:
    """Open the folder that holds a path beneath `root`, and yield it with the name in it.

    With `create`, missing folders are made, with the permissions that it gives.
    With `search_only`, folders need not be readable, and the one yielded serves only as a `dir_fd`.
    """
    flags = (_SEARCH_ONLY if search_only else os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    *steps, name = path.split("/")
    folder = os.open(root, flags)
    try:
        way = ""
        for step in steps:
            way += f"{step}/"
            if create is not None:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(step, create(way) | 0o700, dir_fd=folder)
            outer = folder
            folder = os.open(step, flags, dir_fd=outer)
            os.close(outer)
        yield folder, name
    finally:
        os.close(folder)


def open_file(name: str | Path, folder: int | None = None) -> IO[bytes]:
    """Open a file for reading. It fails on a link, and does not wait on a FIFO."""

    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    return open(name, "rb", opener=opener)


def open_content(name: str | Path, folder: int | None = None) -> IO[bytes]:
    """Open a file's bytes, or a link's target."""
    if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
        return io.BytesIO(os.readlink(os.fsencode(name), dir_fd=folder))
    return open_file(name, folder)
