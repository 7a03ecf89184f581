"""Copies the ignored files that the user names, such as `.env`, into a worktree."""

import glob
import os
import shutil
import stat
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.checkpoints.scope import Scope
from turnkeeper.workspace.git import printable


def expand_pattern(pattern: str, folder: Path, scope: Scope) -> list[Path]:
    """Return what a name, or else a glob, in `folder` stands for. All of it must be the repository's own."""
    root = Path(scope.root)
    private = [root / name for name in scope.private]
    if "**" in pattern:
        # It would follow links, in circles too.
        detail = f"`copy` names {pattern!r}, but `**` is not supported."
        raise TurnkeeperError.of("invalid_request", detail, hint="Name each depth, as in `*/.env`.")
    literal = glob.escape(pattern) if os.path.lexists(folder / pattern) else pattern
    names = glob.glob(literal, root_dir=folder, include_hidden=True)
    paths = sorted(Path(os.path.normpath(folder / name)) for name in names)
    for path in paths:
        if root not in path.parents or path.parent.resolve() != path.parent:
            reason = "is not inside the repository"
        elif ".git" in path.relative_to(root).parts:
            reason = "is git's own"
        elif any(hidden.is_relative_to(path) or path.is_relative_to(hidden) for hidden in private):
            reason = "holds what a session must not see"
        else:
            continue
        raise TurnkeeperError.of("invalid_request", f"`copy` names {printable(str(path))}, which {reason}.")
    return paths


def copy_in(path: Path, root: Path, worktree: Path) -> None:
    """Copy a file or a folder into the worktree.

    Links are copied as links, so the sandbox still decides what may be read through them.
    """
    target = worktree / path.relative_to(root)
    mode = path.lstat().st_mode
    target.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISDIR(mode):
        target.mkdir(exist_ok=True)
        for child in path.iterdir():
            # A submodule's would point nowhere, and break `git status`.
            if child.name != ".git":
                copy_in(child, root, worktree)
    elif os.path.lexists(target):
        return
    elif stat.S_ISLNK(mode):
        aim = Path(os.path.normpath(path.parent / path.readlink()))
        target.symlink_to(path.readlink() if aim.is_relative_to(root) else aim)
    elif stat.S_ISREG(mode):
        shutil.copy2(path, target, follow_symlinks=False)
