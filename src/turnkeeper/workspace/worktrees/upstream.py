"""Tells a session's changes from the checkout's commits that it has merged or rebased onto."""

from dataclasses import replace

from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import (
    LINK,
    SUBMODULE,
    Blobs,
    Change,
    Entry,
    compare,
    merge_text,
    read_blobs,
    write_blob,
)
from turnkeeper.workspace.snapshot.status import query_git, resolve_commit
from turnkeeper.workspace.worktrees.drafts import Drafts
from turnkeeper.workspace.worktrees.worktree import Worktree


def find_merge_base(worktree: Worktree, earlier: str) -> str:
    """Return the last commit that the worktree and the checkout share, or `earlier` if that has it."""
    users = worktree.shared_git
    ours = resolve_commit(Git(worktree.checkout), "HEAD")
    theirs = resolve_commit(worktree.checkpoints.scope.repository.git(), "HEAD")
    shared = ours and theirs and query_git(users, "merge-base", ours, theirs)
    # Git fails if it has pruned `earlier`.
    is_new = shared and query_git(users, "rev-list", "-1", shared, f"^{earlier}", "--")
    return shared if shared and is_new else earlier


def subtract_commits(worktree: Worktree, changes: list[Change], earlier: str, later: str) -> list[Change]:
    """Return the changes without what the user's commits from `earlier` to `later` brought.

    A file that lacks those commits' edit, as after an undo, is left as it is, so that the edit is kept.
    """
    users = worktree.shared_git
    git = worktree.checkpoints.git
    remaining = {change.path: change for change in changes}
    pairs = [
        (remaining[committed.path], committed)
        for committed in compare(users, earlier, later)
        if committed.path in remaining
        and SUBMODULE not in (entry.mode for entry in (committed.old, committed.new) if entry)
    ]
    # Most files have only the user's edit, and need not be read.
    for change, committed in pairs:
        if (change.old, change.new) == (committed.old, committed.new):
            del remaining[change.path]
    pairs = [(change, committed) for change, committed in pairs if change.path in remaining]
    _copy_blobs(users, git, [entry for _, committed in pairs for entry in (committed.old, committed.new)])
    versions = [entry for pair in pairs for change in pair for entry in (change.old, change.new)]
    with read_blobs(git, versions) as blobs:
        drafts = Drafts(git, blobs, blobs)
        for change, committed in pairs:
            if not drafts.is_discarded(committed.old, committed.new, change.new):
                remaining[change.path] = replace(change, old=_advance(git, blobs, change.old, committed))
    return [change for change in remaining.values() if change.old != change.new]


def _copy_blobs(source: Git, target: Git, entries: list[Entry | None]) -> None:
    """Copy those that are small enough to merge."""
    with read_blobs(source, entries, target.git_dir) as blobs:
        for entry in filter(None, entries):
            if (content := blobs.for_merge(entry)) is not None:
                write_blob(target, content)


def _advance(git: Git, blobs: Blobs, old: Entry | None, committed: Change) -> Entry | None:
    """Return `old` with the committed change made to it, or as it is if that cannot be merged."""
    if old == committed.old:
        return committed.new
    if not (old and committed.old and committed.new) or LINK in (old.mode, committed.new.mode):
        return old
    merged = merge_text(git, *map(blobs.for_merge, (old, committed.old, committed.new)))
    mode = old.mode if committed.old.mode == committed.new.mode else committed.new.mode
    return old if merged is None else Entry(mode, write_blob(git, merged))
