"""Finds the work that would be lost with a worktree. When in doubt, it counts as unsaved."""

from pathlib import Path

from turnkeeper.workspace.checkpoints import Checkpoints
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.history import changes_during
from turnkeeper.workspace.merging import Merge, is_version
from turnkeeper.workspace.objects import compare
from turnkeeper.workspace.regenerable import is_regenerable
from turnkeeper.workspace.scope import folders_of
from turnkeeper.workspace.tree import WorkingTree


def unsaved_work(store: Checkpoints, copied: str, origin: str, checkout: Path, ready_at: float) -> list[str]:
    """The set-up command took the files from `copied` to `origin`, and can do so again."""
    own, now = store.scope.repository, store.take()
    changes = changes_during(store, [(origin, now.commit)]).files
    merge = Merge.plan(store.git, changes, checkout)
    unsaved = {*merge.conflicts, *(edit.path for edit in merge.edits)}
    uncommitted = _uncommitted(own.git())
    if own.git().text(
        "for-each-ref", "--count=1", "--contains", "HEAD", "refs/heads", "refs/tags", "refs/remotes"
    ):
        unsaved &= uncommitted
    else:
        unsaved.add("HEAD (commits that are on no branch)")
    # The user's own uncommitted work, which they may have cleared from their checkout since.
    if inherited := uncommitted - {change.path for change in changes}:
        here, there = WorkingTree(own.root), WorkingTree(checkout)
        set_up = {change.path: change.old for change in compare(store.git, copied, origin)}
        again = {path for path, old in set_up.items() if old is None or is_version(there.read(path), old)}
        cleared = inherited - again - _uncommitted(Git(checkout))
        unsaved |= {path for path in cleared if here.read(path) not in (None, there.read(path))}
    unseen = (*now.gaps.skipped, *(path for path in now.gaps.ignored if not _regenerable(own.root, path)))
    unsaved |= {path for path in unseen if _touched(own.root / path, ready_at)}
    return sorted(map(printable, unsaved))


def _uncommitted(git: Git) -> set[str]:
    listing = git.paths("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    return {line[3:] for line in listing}


def _regenerable(root: Path, path: str) -> bool:
    return path.endswith(".pyc") or any(is_regenerable(root / folder) for folder in folders_of(path))


def _touched(path: Path, since: float) -> bool:
    # Unlike the time of its last write, this one changes when a file is moved here.
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_ctime > since
    return any(_touched(child, since) for child in path.iterdir())
