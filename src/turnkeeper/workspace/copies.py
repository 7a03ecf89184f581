"""Copies files and folders that an agent has written to."""

import errno
import os
import shutil
from pathlib import Path
from typing import IO

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.nofollow import open_file
from turnkeeper.workspace.objects import CHUNK
from turnkeeper.workspace.space import require_space


def copy_folder(source: Path, target: Path, *, keep_reserve: bool = False) -> None:
    """Copy links as links, and leave out sockets and FIFOs, which have no content.

    With `keep_reserve`, stop before the disk is nearly full.
    """

    def copy(file: str, copied: str) -> None:
        if keep_reserve:
            require_space(target, os.stat(file).st_blocks * 512)
        with open_file(file) as content, open(copied, "xb") as duplicate:
            copy_keeping_holes(content, duplicate)
        shutil.copystat(file, copied)

    try:
        shutil.copytree(source, target, symlinks=True, ignore=_list_special_files, copy_function=copy)
    except RecursionError as error:
        detail = "The session's folders are nested too deeply to be copied."
        raise TurnkeeperError.of(
            "files_unwritable", detail, hint="Have a turn delete the deepest."
        ) from error


def copy_keeping_holes(source: IO[bytes], target: IO[bytes]) -> None:
    """Copy into an empty file. A sparse file passes `max_disk` at any size, so its copy must stay sparse."""
    descriptor = source.fileno()
    size = os.fstat(descriptor).st_size
    position = 0
    while position < size:
        try:
            position = os.lseek(descriptor, position, os.SEEK_DATA)
        except OSError as error:
            # Only a hole is left.
            if error.errno == errno.ENXIO:
                break
            raise
        end = os.lseek(descriptor, position, os.SEEK_HOLE)
        target.seek(position)
        while chunk := os.pread(descriptor, min(CHUNK, end - position), position):
            position += target.write(chunk)
    target.truncate(size)


def _list_special_files(folder: str, names: list[str]) -> list[str]:
    paths = (Path(folder, name) for name in names)
    return [path.name for path in paths if not (path.is_symlink() or path.is_dir() or path.is_file())]
