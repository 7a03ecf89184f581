"""Tells a session's changes from the checkout's commits that it has merged or rebased onto."""

import contextlib
import os
import tempfile
from dataclasses import dataclass, replace

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.checkpoints.store import Mark
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import (
    LINK,
    SUBMODULE,
    Blobs,
    Change,
    Entry,
    compare,
    find_missing_blobs,
    list_tree,
    merge_text,
    read_blobs,
    write_blob,
)
from turnkeeper.workspace.snapshot.objects import as_lines
from turnkeeper.workspace.snapshot.state import decode_path
from turnkeeper.workspace.snapshot.status import query_git, read_index, resolve_commit
from turnkeeper.workspace.worktrees.drafts import Drafts
from turnkeeper.workspace.worktrees.worktree import Worktree

Span = tuple[str, str]


def find_merge_base(worktree: Worktree, earlier: str) -> str:
    """Return the last commit that the worktree and the checkout share, or `earlier` if that has it."""
    users = worktree.shared_git
    ours = resolve_commit(Git(worktree.checkout), "HEAD")
    if ours == earlier:
        return earlier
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


def find_deleted(worktree: Worktree, span: Span, earlier: str, later: str) -> list[Change]:
    """Return the deletions that a span hides: of files that the commits from `earlier` to `later` added."""
    if earlier == later:
        return []
    users = worktree.shared_git
    store = worktree.checkpoints
    seen = {path for commit in span for path in list_tree(store.git, commit)}
    deleted = [
        Change(committed.path, committed.new, None)
        for committed in compare(users, earlier, later)
        if committed.old is None and committed.new and committed.new.mode != SUBMODULE
        if committed.path not in seen and not os.path.lexists(worktree.root / committed.path)
    ]
    if not deleted or not worktree.root.exists():
        return []
    # A sparse checkout lacks files that nobody deleted.
    index = read_index(store.scope.repository.git())
    sparse = {decode_path(path) for path, indexed in index.items() if indexed.unwatched}
    _copy_blobs(users, store.git, [change.old for change in deleted])
    return [change for change in deleted if change.path not in sparse]


def find_new_base(worktree: Worktree) -> str | None:
    """Return the last commit that the worktree and the checkout share, unless a mark has it already."""
    bases = [worktree.inherited_base, *filter(None, (mark.base for mark in worktree.checkpoints.marks()))]
    base = find_merge_base(worktree, bases[-1])
    return None if base == bases[-1] else base


@dataclass(frozen=True)
class _Intake:
    """The user's commits from `earlier` to `later`, which came in during `span`."""

    span: Span
    earlier: str
    later: str
    undone: bool = False


class Upstream:
    """Knows which of the user's commits came into a worktree during each span of its checkpoints."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree
        self._intakes: dict[Span, _Intake] = {}
        by_step: dict[str, _Intake] = {}
        befores: dict[str, Mark] = {}
        base = worktree.inherited_base
        for mark in worktree.checkpoints.marks():
            if mark.side == "before":
                befores[mark.name] = mark
            elif mark.side == "after" and (before := befores.get(mark.name)):
                span = (before.commit, mark.commit)
                if mark.base:
                    by_step[mark.name] = self._intakes[span] = _Intake(span, base, mark.base)
                    base = mark.base
                elif intake := by_step.get(before.undoes or ""):
                    by_step[mark.name] = self._intakes[span] = replace(intake, undone=not intake.undone)

    def subtract(self, span: Span, changes: list[Change]) -> list[Change]:
        """Return a span's changes without what those commits brought, or an undo took away of them."""
        worktree = self._worktree
        if intake := self._intakes.get(span):
            # The user may have pruned them, or deleted the repository.
            with contextlib.suppress(TurnkeeperError):
                forward = _reverse(changes) if intake.undone else changes
                own = subtract_commits(worktree, forward, intake.earlier, intake.later)
                own += find_deleted(worktree, intake.span, intake.earlier, intake.later)
                return _reverse(own) if intake.undone else own
        return changes


def _reverse(changes: list[Change]) -> list[Change]:
    return [Change(change.path, change.new, change.old) for change in changes]


def _copy_blobs(source: Git, target: Git, entries: list[Entry | None]) -> None:
    if missing := find_missing_blobs(target, {entry.blob for entry in entries if entry}):
        with tempfile.TemporaryFile(dir=target.git_dir) as pack:
            source.run("pack-objects", "-q", "--stdout", input=as_lines(missing), output=pack)
            pack.seek(0)
            target.run("unpack-objects", "-q", input=pack)


def _advance(git: Git, blobs: Blobs, old: Entry | None, committed: Change) -> Entry | None:
    """Return `old` with the committed change made to it, or as it is if that cannot be merged."""
    if old == committed.old:
        return committed.new
    if not (old and committed.old and committed.new) or LINK in (old.mode, committed.new.mode):
        return old
    merged = merge_text(git, *map(blobs.for_merge, (old, committed.old, committed.new)))
    mode = old.mode if committed.old.mode == committed.new.mode else committed.new.mode
    return old if merged is None else Entry(mode, write_blob(git, merged))
