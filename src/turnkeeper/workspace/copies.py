"""Copies a folder that an agent has written to."""

import shutil
from pathlib import Path


def copy_folder(source: Path, target: Path) -> None:
    """Copy links as links, and leave out sockets and FIFOs, which have no content."""
    shutil.copytree(source, target, symlinks=True, ignore=_list_special_files)


def _list_special_files(folder: str, names: list[str]) -> list[str]:
    paths = (Path(folder, name) for name in names)
    return [path.name for path in paths if not (path.is_symlink() or path.is_dir() or path.is_file())]
