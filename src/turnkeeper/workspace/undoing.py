"""Takes a step back. The undo is a step too, so it can be taken back in turn."""

from dataclasses import dataclass
from pathlib import Path

from turnkeeper.protocol.changes import FileChange, Skipped, described
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.workspace.checkpoints import Checkpoints, Mark, Step
from turnkeeper.workspace.history import Changes, changes_during
from turnkeeper.workspace.merging import Merge


@dataclass(frozen=True)
class Undone:
    id: str
    # The turn whose changes were taken back, or brought back if `redone`.
    turn_id: str
    redone: bool
    files: list[FileChange]
    skipped: list[Skipped]


def undo(store: Checkpoints, last_turn: str, turn_id: str | None) -> Undone:
    """Take back the named turn, or else the latest step. Call `finish` once that has been recorded.

    Until then, calling this again completes the same undo instead of reversing it.
    """
    with store.held():
        steps = {step.id: step for step in store.steps()}
        target = steps.get(turn_id) if turn_id else _latest(steps, last_turn)
        if target is None or target.after is None:
            detail = f"Turn {turn_id or last_turn} has no checkpoints: it could not write, or they failed."
            raise TurnkeeperError.of("nothing_to_undo", detail)
        now = store.take().commit
        changes = changes_during(store, [target.span]).reversed()
        merge = Merge.plan(store.git, changes.files, Path(store.scope.root))
        merge.require_clean()
        last = list(steps.values())[-1]
        if last.after is None and (last.undoes, last.follows) == (target.id, last_turn):
            undo_id = last.id
        elif merge.edits:
            undo_id = f"undo_{len(steps)}"
            store.mark(Mark(undo_id, "before", now, target.id, last_turn))
        else:
            raise _nothing(steps, target, changes)
        files, redone = merge.write(keep=store.scope.prefix), False
        while target.undoes:
            target, redone = steps[target.undoes], not redone
        return Undone(undo_id, target.id, redone, files, changes.skipped)


def finish(store: Checkpoints, undone: Undone) -> None:
    store.mark(Mark(undone.id, "after", store.take().commit))


def _latest(steps: dict[str, Step], last_turn: str) -> Step | None:
    undos = [step for step in steps.values() if step.follows == last_turn]
    if not undos:
        return steps.get(last_turn)
    return undos[-1] if undos[-1].after else steps[undos[-1].undoes or ""]


def _nothing(steps: dict[str, Step], target: Step, changes: Changes) -> TurnkeeperError:
    if changes.files:
        return TurnkeeperError.of(
            "nothing_to_undo", f"The files are already as they were before {target.id}."
        )
    detail = f"Turn {target.id} changed no file that checkpoints cover."
    if changes.skipped:
        detail += f" They leave out {described(changes.skipped)}."
    others = (step for step in reversed(steps.values()) if step is not target and not step.undoes)
    earlier = next((step.id for step in others if step.changed), None)
    hint = earlier and f"To take back the last turn that changed something, add `--turn {earlier}`."
    return TurnkeeperError.of("nothing_to_undo", detail, hint=hint)
