"""Copies the ignored files that the user names, such as `.env`, into a worktree."""

import glob
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from turnkeeper.protocol.errors import TurnkeeperError


def matches(pattern: str, folder: Path, root: Path, private: tuple[Path, ...]) -> list[Path]:
    """What a name, or else a glob, in `folder` stands for. All of it must be part of the tree at `root`."""
    names = [pattern] if os.path.lexists(folder / pattern) else _glob(pattern, folder)
    paths = [Path(os.path.normpath(folder / name)) for name in names]
    for path in paths:
        if root not in path.parents or path.parent.resolve() != path.parent:
            reason = "is not inside the repository"
        elif ".git" in path.relative_to(root).parts:
            reason = "is git's own"
        elif any(
            hidden.is_relative_to(path) or path.is_relative_to(hidden) for hidden in _within(private, root)
        ):
            reason = "holds what a session must not see"
        else:
            continue
        raise TurnkeeperError.of("invalid_request", f"`copy` names {path}, which {reason}.")
    return paths


def copy_in(path: Path, root: Path, worktree: Path) -> None:
    """Links are copied as links, so the sandbox still decides what may be read through them."""
    target = worktree / path.relative_to(root)
    mode = path.lstat().st_mode
    target.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISDIR(mode):
        target.mkdir(exist_ok=True)
        for child in path.iterdir():
            copy_in(child, root, worktree)
    elif os.path.lexists(target):
        return
    elif stat.S_ISLNK(mode):
        aim = Path(os.path.normpath(path.parent / path.readlink()))
        target.symlink_to(path.readlink() if aim.is_relative_to(root) else aim)
    elif stat.S_ISREG(mode):
        shutil.copy2(path, target, follow_symlinks=False)


def _glob(pattern: str, folder: Path) -> list[str]:
    # No recursion: `**` would follow links, in circles too.
    return sorted(glob.glob(pattern, root_dir=folder, include_hidden=True))


def _within(paths: tuple[Path, ...], root: Path) -> Iterator[Path]:
    return (path for path in paths if root in path.parents)
