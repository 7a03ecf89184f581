"""Merges what has changed in a worktree, committed or not, into the files of the user's checkout."""

import contextlib
import re
from dataclasses import dataclass

from turnkeeper.api.changes import FileChange, Skipped
from turnkeeper.workspace.checkpoints.history import sum_changes
from turnkeeper.workspace.committed import committed_entries
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.merging import Merge, conflict, describe, retry_on_change
from turnkeeper.workspace.objects import Change, list_tree, read_blobs
from turnkeeper.workspace.snapshot.state import decode_path
from turnkeeper.workspace.snapshot.status import IGNORED, read_index, read_status
from turnkeeper.workspace.trash.entries import Cause, Record, Trash
from turnkeeper.workspace.trash.rewriting import Rewriter
from turnkeeper.workspace.worktrees.drafts import Drafts
from turnkeeper.workspace.worktrees.upstream import Upstream, find_deleted, find_merge_base, subtract_commits
from turnkeeper.workspace.worktrees.worktree import APPLIED, COPIED, ORIGIN, Worktree

_HOW_TO_GO_ON = (
    "No file was changed. If you want that, commit, delete or revert those files in your checkout first; "
    "if not, have the session put them back."
)
_CONFLICT_MARKER = re.compile(rb"^<{7,} ", re.MULTILINE)


@dataclass(frozen=True)
class Applied:
    files: list[FileChange]
    skipped: list[Skipped]
    trashed: Record | None = None


def apply(worktree: Worktree, trash: Trash, cause: Cause, *, everything: bool, dry_run: bool) -> Applied:
    """Apply what is new since the last time, or with `everything`, all of the session's work."""
    store = worktree.checkpoints
    with store.held():
        now = store.take()
        since = (None if everything else store.point(APPLIED)) or store.point(ORIGIN) or now.commit
        changes = sum_changes(store, [(since, now.commit)])
        earlier = (None if everything else worktree.plan.applied_base) or worktree.inherited_base
        base = find_merge_base(worktree, earlier)
        own = subtract_commits(worktree, changes.files, earlier, base)
        deleted = find_deleted(worktree, (since, now.commit), earlier, base)
        undone = _list_undone(worktree) if deleted else set()
        own += [change for change in deleted if change.path not in undone]
        if unresolved := _find_unresolved(worktree, own):
            hint = "No file was changed. Have the session resolve them, or abort its merge or rebase."
            raise conflict("The worktree has conflicts that are not resolved", unresolved, hint)

        def plan_and_write() -> Applied:
            merge = Merge.plan(store.git, own, worktree.checkout)
            affected = {*merge.conflicts, *(edit.path for edit in merge.edits)}
            if discarded := _find_discarded_drafts(worktree, changes.files, affected):
                what = f"Applying would discard or conflict with your uncommitted work in {worktree.checkout}"
                raise conflict(what, list({*discarded, *merge.conflicts}), _HOW_TO_GO_ON)
            merge.require_clean()
            if dry_run or not merge.edits:
                return Applied(describe(merge.edits), changes.skipped)
            committed = committed_entries(Git(worktree.checkout), "HEAD")
            rewriter = Rewriter(trash, cause, worktree.checkout, committed, keep=worktree.plan.prefix)
            trashed = merge.write(rewriter, now.gaps.folder_permissions)
            return Applied(describe(merge.edits), changes.skipped, trashed)

        applied = retry_on_change(plan_and_write)
        if not dry_run:
            # The files have changed, so it has not failed. Without the mark, the next one finds them there.
            with contextlib.suppress(OSError):
                worktree.mark_applied(now.commit, base)
    return applied


def _list_undone(worktree: Worktree) -> set[str]:
    """List the files that undos have changed. Undoing a rebase is no wish to delete the user's files."""
    store = worktree.checkpoints
    spans = [span for step in store.steps() if step.undoes for span in step.spans]
    revisions = (None, Upstream(worktree).subtract) if spans else ()
    return {change.path for revise in revisions for change in sum_changes(store, spans, revise).files}


def _find_unresolved(worktree: Worktree, changes: list[Change]) -> list[str]:
    """Find the changed files that are unmerged and still have git's conflict markers."""
    store = worktree.checkpoints
    lines = store.scope.repository.git().paths("ls-files", "-z", "--unmerged")
    unmerged = {line.partition("\t")[2] for line in lines}
    files = {change.path: change.new for change in changes if change.new and change.path in unmerged}
    with read_blobs(store.git, files.values()) as blobs:
        return [
            path for path, entry in files.items() if _CONFLICT_MARKER.search(blobs.for_merge(entry) or b"")
        ]


def _find_discarded_drafts(worktree: Worktree, changes: list[Change], affected: set[str]) -> list[str]:
    """Find the user's uncommitted work that the worktree began with, and that these changes drop.

    An agent that cleans up with `git clean`, `git checkout` or `git stash` does not mean it for the user.
    """
    store = worktree.checkpoints
    copied = store.point(COPIED)
    if not affected or copied is None:
        return []
    users = worktree.shared_git
    bases = list_tree(users, worktree.inherited_base)
    drafts = list_tree(store.git, copied)
    renamed = {change.new.blob for change in changes if change.new and change.old is None}
    suspects = [
        change
        for change in changes
        if change.path in affected
        and drafts.get(change.path) != bases.get(change.path)
        and not (change.new is None and change.old and change.old.blob in renamed)
    ]
    uncommitted = _find_uncommitted(Git(worktree.checkout)) if suspects else set()
    suspects = [change for change in suspects if change.path in uncommitted]
    versions = [entry for change in suspects for entry in (drafts.get(change.path), change.old, change.new)]
    with Drafts.read(store.git, users, (bases.get(change.path) for change in suspects), versions) as texts:

        def is_newly_discarded(change: Change) -> bool:
            base = bases.get(change.path)
            draft = drafts.get(change.path)
            return texts.is_discarded(base, draft, change.new) and not texts.is_discarded(
                base, draft, change.old
            )

        return [change.path for change in suspects if is_newly_discarded(change)]


def _find_uncommitted(git: Git) -> set[str]:
    """Return the uncommitted paths, with those that git has been told not to look at."""
    unwatched = (path for path, indexed in read_index(git).items() if indexed.unwatched)
    changed = (
        entry.path for entry in read_status(git) if entry.code != IGNORED or not entry.path.endswith("/")
    )
    return set(map(decode_path, (*unwatched, *changed)))
