"""Joins the spans of a turn that paused, leaving out what others did during each pause."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce

import msgspec

from turnkeeper.workspace.checkpoints.history import move_edit_first
from turnkeeper.workspace.checkpoints.steps import Effects, find_effects
from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import Change

_OVERLAPPED = "it was edited while the turn waited, so only what the turn did after that is covered"


def sum_effects(store: Checkpoints, spans: Iterable[tuple[str, str]]) -> Effects:
    """Return what happened in the spans, as if everything between them had happened before the first."""
    return reduce(partial(_join, store.git), (find_effects(store, *span) for span in spans))


def _join(git: Git, first: Effects, second: Effects) -> Effects:
    changes = {change.path: change for change in first.changes}
    skipped = first.after.skipped | second.after.skipped

    def join_with_earlier(change: Change) -> Change:
        earlier = changes.pop(change.path, None)
        if earlier is None:
            return change
        if joined := _join_changes(git, earlier, change):
            return joined
        skipped[change.path] = _OVERLAPPED
        return change

    later = list(map(join_with_earlier, second.changes))
    outgrown = list(map(join_with_earlier, second.outgrown))
    rewritten = {change.path for change in (*later, *outgrown)}
    # Each file's stamp must be as the turn left it, or undo would take an edit in the pause for the turn's.
    left = {path: stamp for path, stamp in first.after.stamps.items() if path not in rewritten}
    return Effects(
        before=msgspec.structs.replace(first.before, stamps=second.before.stamps | first.before.stamps),
        after=msgspec.structs.replace(second.after, stamps=second.after.stamps | left, skipped=skipped),
        tracked=first.tracked | second.tracked,
        changes=[
            change
            for change in (*changes.values(), *later)
            if (change.old, change.old_permissions) != (change.new, change.new_permissions)
        ],
        outgrown=[
            *(change for change in first.outgrown if change.path not in rewritten),
            *(change for change in outgrown if change.old),
        ],
        unrecoverable=first.unrecoverable | second.unrecoverable,
        appeared=first.appeared + second.appeared,
        partial=first.partial | {path for path, why in skipped.items() if why == _OVERLAPPED},
    )


def _join_changes(git: Git, first: Change, second: Change) -> Change | None:
    """Return one change for both. None if reversing it would reverse an edit between them too."""
    untouched = first.new_permissions == second.old_permissions
    permissions = first.old_permissions if untouched else second.old_permissions
    if first.new == second.old:
        return replace(second, old=first.old, old_permissions=permissions)
    start = move_edit_first(git, first, second, force=False)
    return start and replace(second, old=start, old_permissions=permissions)
