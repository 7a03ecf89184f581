"""Writes the files of submodules into a check's worktree, from the user's repositories. Calls block."""

from pathlib import Path

from turnkeeper.files import remove_tree
from turnkeeper.workspace.git import Git, find_git_dirs
from turnkeeper.workspace.objects import SUBMODULE, compare, list_tree, scratch_folder
from turnkeeper.workspace.snapshot.status import resolve_commit
from turnkeeper.workspace.worktrees.worktree import Worktree


def write_submodules(worktree: Worktree, commit: str) -> None:
    """Fill each empty submodule. One whose commit the user has not fetched stays empty."""
    if (worktree.root / ".gitmodules").exists():
        _write_below(worktree, Path(), worktree.shared_git, commit)


def replace_submodules(worktree: Worktree, old: str, new: str) -> None:
    """Follow a move from one commit to another."""
    for change in compare(worktree.shared_git, old, new):
        folder = worktree.root / change.path
        is_still_folder = change.new is None or change.new.mode == SUBMODULE
        if change.old and change.old.mode == SUBMODULE and is_still_folder and _is_own(worktree, folder):
            remove_tree(folder)
            if change.new:
                folder.mkdir()
    write_submodules(worktree, new)


def _write_below(worktree: Worktree, prefix: Path, git: Git, commit: str) -> None:
    for name, entry in list_tree(git, commit).items():
        if entry.mode != SUBMODULE:
            continue
        path = prefix / name
        folder = worktree.root / path
        if not _is_own(worktree, folder) or any(folder.iterdir()):
            continue
        if git_dir := _find_repository(worktree, path, entry.blob):
            with scratch_folder(worktree.checkpoints.scope.repository.git()) as scratch:
                Git(folder, git_dir, index=scratch / "index").run("read-tree", "--reset", "-u", entry.blob)
            _write_below(worktree, path, Git(git_dir, git_dir), entry.blob)


def _is_own(worktree: Worktree, folder: Path) -> bool:
    """Tell whether a folder is reached with no link, which could lead out of the worktree."""
    return folder.is_dir() and folder.resolve() == worktree.root.resolve() / folder.relative_to(worktree.root)


def _find_repository(worktree: Worktree, path: Path, commit: str) -> Path | None:
    """Return one of the user's submodules that has the commit. `.gitmodules` may be the agent's."""
    embedded = worktree.checkout / path / ".git"
    common_dir = Path(worktree.plan.common_dir)
    git_dirs = [embedded] if embedded.is_dir() else []
    for modules in (common_dir / "modules", *common_dir.glob("worktrees/*/modules")):
        git_dirs += find_git_dirs(modules)
    # The likeliest comes first, since each try runs git.
    git_dirs.sort(key=lambda git_dir: git_dir.name not in (".git", path.name))
    return next((git_dir for git_dir in git_dirs if resolve_commit(Git(git_dir, git_dir), commit)), None)
