"""Gives the inner git folder its submodules' repositories, and keeps git outside from opening them."""

import os
import shutil
from pathlib import Path

from turnkeeper.files import write_private
from turnkeeper.workspace.git import Git, Repository, find_git_dirs
from turnkeeper.workspace.private_git.folder import LENT
from turnkeeper.workspace.private_git.layout import UNBORN, write_git_dir
from turnkeeper.workspace.private_git.refs import Head, Refs


def seed_submodules(outer: Repository, inner: Path, mount_point: Path) -> None:
    """Fill a new inner folder, so that `git submodule update` needs no network for what the user has."""
    checked_out = outer.git_dir / "modules"
    if checked_out.is_dir():
        shutil.copytree(checked_out, inner / "modules", symlinks=True)
    for git_dir in find_git_dirs(checked_out):
        name = git_dir.relative_to(outer.git_dir)
        _repoint(outer.root, git_dir, inner / name, mount_point / name)
    for git_dir in find_git_dirs(outer.common_dir / "modules"):
        name = git_dir.relative_to(outer.common_dir)
        if (inner / name / "HEAD").exists():
            continue
        git = _open(git_dir)
        refs = Refs.read(git, git_dir)
        remotes = [(key, value) for key, value in git.config.items() if key.startswith("remote.")]
        head = Head(None, refs.head.commit) if refs.head.commit else UNBORN
        write_git_dir(inner / name, head, refs.values, [LENT / name / "objects"], remotes)


def write_placeholders(inner: Path, mount_point: Path) -> None:
    """Put an empty repository where each submodule's `.git` leads outside the sandbox.

    Without one, git there would fail, or take the submodule's files for the session's own.
    """
    for git_dir in find_git_dirs(inner / "modules"):
        placeholder = mount_point / git_dir.relative_to(inner)
        parts = git_dir.relative_to(inner).parts
        # The agent chooses the names, and one must not reach into another placeholder's own files.
        around = (mount_point.joinpath(*parts[:n]) for n in range(1, len(parts)) if parts[n] != "modules")
        if not any((folder / "HEAD").exists() for folder in (placeholder, *around)):
            write_git_dir(placeholder, UNBORN, {}, [], [])


def _open(git_dir: Path) -> Git:
    return Git(git_dir, git_dir, ours=True)


def _repoint(root: Path, original: Path, copy: Path, mounted: Path) -> None:
    """Make a worktree's checked-out submodule find its repository at a path that a sandbox has too."""
    if mounted == original:
        return
    files = (original / _open(original).config.get("core.worktree", ".")).resolve()
    if root not in files.parents or not (files / ".git").is_file():
        return
    _open(copy).run("config", "core.worktree", str(files))
    if not mounted.exists():
        mounted.parent.mkdir(parents=True, exist_ok=True)
        mounted.symlink_to(original)
    write_private(files / ".git", os.fsencode(f"gitdir: {mounted}\n"))
