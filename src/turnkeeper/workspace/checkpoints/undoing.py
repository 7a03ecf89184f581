"""Takes a step back. The undo is a step too, so it can be taken back in turn."""

import contextlib
import os
import stat
from dataclasses import dataclass, replace

import msgspec

from turnkeeper.api.changes import FileChange, Skipped
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.formatting import describe_skipped
from turnkeeper.workspace.checkpoints.scope import Stamp
from turnkeeper.workspace.checkpoints.spans import sum_effects
from turnkeeper.workspace.checkpoints.steps import Effects, find_effects, leave_out
from turnkeeper.workspace.checkpoints.store import Checkpoint, Checkpoints, Mark, Step
from turnkeeper.workspace.committed import committed_entries
from turnkeeper.workspace.git import printable
from turnkeeper.workspace.merging import Merge, describe, retry_on_change
from turnkeeper.workspace.objects import Change, Entry, write_blob
from turnkeeper.workspace.trash.entries import Cause, Record, Trash
from turnkeeper.workspace.trash.rewriting import Rewriter
from turnkeeper.workspace.tree import WorkingTree


@dataclass(frozen=True)
class Undone:
    id: str
    # The turn whose changes were taken back, or brought back if `redone`.
    turn_id: str
    redone: bool
    files: list[FileChange]
    skipped: list[Skipped]
    trashed: Record | None
    # The checkpoint that ends it.
    after: str


def undo(store: Checkpoints, last_turn: str, turn_id: str | None, trash: Trash, cause: Cause) -> Undone:
    """Take back the named step, or else the latest step. Call `finish` once that has been recorded.

    Until then, calling this again completes the same undo instead of reversing it.
    """
    repository = store.scope.repository
    # A clone's branches are the agent's, and go with the session.
    is_clone = repository.common_dir.is_relative_to(store.folder.parent)
    committed = set() if is_clone else committed_entries(repository.git(), "HEAD")
    rewriter = Rewriter(trash, cause, repository.root, committed, keep=store.scope.prefix)
    with store.held():
        return retry_on_change(lambda: _undo(store, last_turn, turn_id, rewriter))


def find_undo_of(store: Checkpoints, turn_id: str) -> str:
    """Return the step that took a turn back. Taking back that step brings the turn's changes back."""
    steps = {step.id: step for step in store.steps()}
    about_turn = [step for step in steps.values() if step.after and _trace_to_turn(steps, step)[0] == turn_id]
    if not about_turn or not _trace_to_turn(steps, about_turn[-1])[1]:
        detail = f"The changes of {turn_id} are not undone."
        raise TurnkeeperError.of("nothing_to_undo", detail, hint="Only a turn that is undone can be redone.")
    return about_turn[-1].id


def finish(store: Checkpoints, undone: Undone) -> None:
    # The files have changed, so the undo has not failed. Without the mark, the next one completes it.
    with contextlib.suppress(OSError):
        store.mark(Mark(undone.id, "after", undone.after))


def _undo(store: Checkpoints, last_turn: str, turn_id: str | None, rewriter: Rewriter) -> Undone:
    steps = {step.id: step for step in store.steps()}
    target = steps.get(turn_id) if turn_id else _find_latest_step(steps, last_turn)
    if target is None or target.after is None:
        detail = f"Turn {turn_id or last_turn} has no checkpoints: it could not write, or they failed."
        raise TurnkeeperError.of("nothing_to_undo", detail)
    effects = sum_effects(store, target.spans)
    outgrown = _store_outgrown(store, effects)
    changes = _reverse(effects, outgrown)
    merge = Merge.plan(store.git, changes, rewriter.root)
    # Logs and caches change all the time, and must not stand in the way.
    merge.require_clean(
        but_for={change.path for change in effects.changes if effects.is_ignored(change.path)}
    )
    skipped = _list_skipped(effects, outgrown, merge.conflicts)

    last = list(steps.values())[-1]
    unfinished = last.after is None and (last.undoes, last.follows) == (target.id, last_turn)
    undo_id = last.id if unfinished else f"undo_{len(steps)}"
    if merge.edits:
        # After the plan, so that it has each file as the edit will find it.
        before = _add_blobs(store, store.take(), outgrown)
        store.mark(Mark(undo_id, "before", before, target.id, last_turn))
    elif unfinished:
        before = last.before
    else:
        raise _nothing_to_undo(steps, target, changes, skipped)
    after = before

    def take_last_checkpoint() -> None:
        nonlocal after
        after = _checkpoint_undo(store, before, changes, merge)

    trashed = merge.write(rewriter, effects.before.folder_permissions, then=take_last_checkpoint)
    turn, redone = _trace_to_turn(steps, target)
    return Undone(undo_id, turn, redone, describe(merge.edits), skipped, trashed, after)


def _trace_to_turn(steps: dict[str, Step], step: Step) -> tuple[str, bool]:
    """Return the turn that a step is about, and whether the step took its changes back."""
    took_back = False
    while step.undoes:
        step = steps[step.undoes]
        took_back = not took_back
    return step.id, took_back


def _store_outgrown(store: Checkpoints, effects: Effects) -> dict[str, Stamp]:
    """Store each file that outgrew the checkpoints and has not changed since, so that it can be replaced."""
    tree = WorkingTree(store.scope.repository.root)
    stored = {}
    for path in (change.path for change in effects.outgrown):
        left = effects.after.stamps.get(path)
        if left is None or not stat.S_ISREG(left.mode):
            continue
        with contextlib.suppress(OSError), tree.open(path) as file:
            found = Stamp.of(os.fstat(file.fileno()))
            if stat.S_ISREG(found.mode) and not left.differs_from(found):
                stored[path] = msgspec.structs.replace(found, blob=write_blob(store.git, file))
    return stored


def _add_blobs(store: Checkpoints, now: Checkpoint, stored: dict[str, Stamp]) -> str:
    if not stored:
        return now.commit
    skipped = {path: reason for path, reason in now.gaps.skipped.items() if path not in stored}
    return store.revise(
        now, {}, msgspec.structs.replace(now.gaps, stamps=now.gaps.stamps | stored, skipped=skipped)
    )


def _reverse(effects: Effects, outgrown: dict[str, Stamp]) -> list[Change]:
    grown = [
        replace(change, new=stamp.entry, new_permissions=stamp.mode & 0o777)
        for change in effects.outgrown
        if (stamp := outgrown.get(change.path))
    ]
    return sorted(
        (change.reversed() for change in (*effects.changes, *grown)), key=lambda change: change.path
    )


def _list_skipped(effects: Effects, outgrown: dict[str, Stamp], left_alone: list[str]) -> list[Skipped]:
    reasons = effects.before.skipped | effects.after.skipped
    reasons |= dict.fromkeys(effects.appeared, "it was ignored or skipped before")
    edited_since = [*left_alone, *(change.path for change in effects.outgrown if change.path not in outgrown)]
    reasons |= dict.fromkeys(edited_since, "it has changed since, and was left alone")
    reasons |= {
        path: f"it was {how}, and no checkpoint holds it" for path, how in effects.unrecoverable.items()
    }
    restored = {*outgrown, *(change.path for change in effects.changes)} - {*left_alone, *effects.partial}
    return [Skipped(printable(path), why) for path, why in sorted(reasons.items()) if path not in restored]


def _checkpoint_undo(store: Checkpoints, before: str, changes: list[Change], merge: Merge) -> str:
    """Take the checkpoint that ends an undo, without what the user saved while it ran."""
    taken = store.take()
    effects = find_effects(store, before, taken.commit)
    ours = {change.path for change in changes} - set(merge.conflicts)
    written: dict[str, Entry | None] = {edit.path: edit.new for edit in merge.edits}
    saved_since = {
        change.path for change in effects.changes if written.get(change.path, change.new) != change.new
    }
    # A file that only came into view, or left it, was changed by nobody.
    changed = {change.path for change in (*effects.changes, *effects.outgrown)}
    return leave_out(store, effects, taken, (changed - ours) | saved_since, written)


def _find_latest_step(steps: dict[str, Step], last_turn: str) -> Step | None:
    undos = [step for step in steps.values() if step.follows == last_turn]
    if not undos:
        return steps.get(last_turn)
    return undos[-1] if undos[-1].after else steps[undos[-1].undoes or ""]


def _nothing_to_undo(
    steps: dict[str, Step], target: Step, changes: list[Change], skipped: list[Skipped]
) -> TurnkeeperError:
    left_out = f" Not covered: {describe_skipped(skipped)}." if skipped else ""
    if changes:
        detail = f"The files are already as they were before {target.id}.{left_out}"
        return TurnkeeperError.of("nothing_to_undo", detail)
    detail = f"Turn {target.id} changed no file that checkpoints cover.{left_out}"
    others = (step for step in reversed(steps.values()) if step is not target and not step.undoes)
    earlier = next((step.id for step in others if step.changed), None)
    hint = earlier and f"To take back the last turn that changed something, add `--turn {earlier}`."
    return TurnkeeperError.of("nothing_to_undo", detail, hint=hint)
