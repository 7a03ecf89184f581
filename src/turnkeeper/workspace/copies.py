"""Copies a folder that an agent has written to."""

import os
import shutil
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.nofollow import open_file
from turnkeeper.workspace.space import copy_keeping_holes, require_space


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


def _list_special_files(folder: str, names: list[str]) -> list[str]:
    paths = (Path(folder, name) for name in names)
    return [path.name for path in paths if not (path.is_symlink() or path.is_dir() or path.is_file())]
