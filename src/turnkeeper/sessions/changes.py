"""What a session changed: showing it, taking it back, and bringing it into the user's checkout."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from turnkeeper.api import payloads as p
from turnkeeper.api.changes import MAX_NAMED, Diff, Rewritten
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.sessions import Turn
from turnkeeper.formatting import join_names, pluralize
from turnkeeper.journal import decisions as d
from turnkeeper.runners.base import traits_of
from turnkeeper.runtime.context import Runtime, Storage
from turnkeeper.runtime.leases import hold_session, record_eventually
from turnkeeper.runtime.trash_store import cause_of
from turnkeeper.sessions.repositories import record_change
from turnkeeper.sessions.worktrees import require_worktree
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.checkpoints import undoing
from turnkeeper.workspace.checkpoints.history import Changes, Patch, sum_changes
from turnkeeper.workspace.checkpoints.store import Checkpoints, Step
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Repository, printable
from turnkeeper.workspace.worktrees import applying
from turnkeeper.workspace.worktrees.upstream import Upstream
from turnkeeper.workspace.worktrees.worktree import Worktree

MAX_PATCH_BYTES = 2 << 20


async def diff(rt: Storage, session: StoredSession, turn_id: str | None) -> Diff:
    def describe(store: Checkpoints, changes: Changes, unknown: list[str]) -> Diff:
        if not changes.files:
            return Diff([], "", False, changes.skipped, unknown)
        patch = Patch(store.git, changes.files)
        return Diff(patch.files(), *patch.readable(MAX_PATCH_BYTES), changes.skipped, unknown)

    async with rt.clones.opened(session):
        return await in_thread(describe, *await find_changes(rt, session, turn_id))


async def make_exact_patch(rt: Storage, session: StoredSession, turn_id: str | None) -> bytes:
    async with rt.clones.opened(session):
        store, changes, _ = await find_changes(rt, session, turn_id)
        return await in_thread(lambda: Patch(store.git, changes.files).exact()) if changes.files else b""


async def undo(rt: Runtime, session: StoredSession, turn_id: str | None, *, redo: bool = False) -> Rewritten:
    async with (
        hold_session_and_folder(rt, session, Path(session.workspace), "an undo"),
        rt.clones.opened(session, changing=True),
    ):
        store = await require_checkpoints(rt, session)
        turns = await rt.queries.turns(session.id)
        started = list(filter(_could_change_files, turns))
        if turn_id:
            turn_id = (await _find_turn(rt, session, turn_id)).id
        if not started:
            raise TurnkeeperError.of(
                "nothing_to_undo", "The agent has run no turn.", hint="Run a turn first."
            )
        last = max(started, key=lambda turn: turn.ended_seq or 0)
        step_id = await in_thread(undoing.find_undo_of, store, turn_id or last.id) if redo else turn_id
        undone = await in_thread(
            undoing.undo, store, last.id, step_id, rt.trash.local, cause_of("undo", session)
        )
        await rt.trash.save()
        number = next(turn.number for turn in turns if turn.id == undone.turn_id)
        paths = [file.path for file in undone.files]
        verb = "Brought back" if undone.redone else "Took back"
        message = f"{verb} the changes of turn {number} in {pluralize(len(paths), 'file')}."
        tell = (
            f"The user {verb.lower()} the changes of turn {number} to these files: {join_names(paths, 100)}. "
            "Read them again before you rely on what they hold."
        )
        payload = p.FilesUndone(paths[:MAX_NAMED], len(paths), undone.turn_id, undone.redone, message=message)
        change = d.note(payload, tell=tell)
        await record_change(rt, session, change, lambda: undoing.finish(store, undone))
    return Rewritten(undone.files, undone.skipped, message, undone.trashed.id if undone.trashed else None)


async def apply(rt: Runtime, session: StoredSession, *, everything: bool, dry_run: bool) -> Rewritten:
    worktree = require_worktree(rt.settings, session)
    cause = cause_of("apply", session)
    async with hold_session_and_folder(rt, session, worktree.checkout, "an apply"):
        applied = await in_thread(
            lambda: applying.apply(worktree, rt.trash.local, cause, everything=everything, dry_run=dry_run)
        )
        if not applied.files:
            return Rewritten([], applied.skipped, f"There is nothing new to apply to {worktree.checkout}.")
        verb = "Would apply" if dry_run else "Applied"
        message = f"{verb} the changes to {pluralize(len(applied.files), 'file')} in {worktree.checkout}."
        if not dry_run:
            paths = [file.path for file in applied.files]
            payload = p.FilesApplied(paths[:MAX_NAMED], len(paths), message=message)
            await record_eventually(rt, session.id, d.note(payload))
    return Rewritten(applied.files, applied.skipped, message, applied.trashed.id if applied.trashed else None)


@asynccontextmanager
async def hold_session_and_folder(
    rt: Runtime, session: StoredSession, folder: Path, purpose: str
) -> AsyncIterator[None]:
    """Hold a session and a folder, to change files there."""
    async with hold_session(rt, session.id, purpose):
        with hold_folder(rt, folder):
            yield


@contextmanager
def hold_folder(rt: Runtime, folder: Path) -> Iterator[None]:
    """Keep turns out of a folder, to change files there."""
    with rt.placement.hold(folder):
        try:
            yield
        except OSError as error:
            detail = f"The files in {folder} cannot be changed: {printable(str(error))}"
            raise TurnkeeperError.of("files_unwritable", detail) from error


async def require_checkpoints(rt: Storage, session: StoredSession) -> Checkpoints:
    store = Checkpoints(rt.settings.session_folder(session.id))
    if store.exists:
        return store
    if session.state.closed and session.state.turns:
        raise TurnkeeperError.of("no_checkpoints", "The closed session has none; `gc` may have removed them.")
    if await in_thread(Repository.find, Path(session.workspace)) is None:
        raise TurnkeeperError.of("no_checkpoints", f"{session.workspace} is not in a git repository.")
    return store


async def find_changes(
    rt: Storage, session: StoredSession, turn_id: str | None
) -> tuple[Checkpoints, Changes, list[str]]:
    """Return the changes, and the turns that could write but are not covered.

    A running turn counts up to now.
    """
    store = await require_checkpoints(rt, session)
    running = session.state.turn
    turns = [await _find_turn(rt, session, turn_id)] if turn_id else await rt.queries.turns(session.id)
    turn_id = turn_id and turns[0].id

    def list_spans(step: Step) -> Sequence[tuple[str, str]]:
        if step.after is None and running and running.id == step.id:
            return (*step.spans, (step.before, store.take().commit))
        return step.spans

    def collect() -> tuple[Changes, set[str]]:
        steps = store.steps(turn_id)
        spans = [span for step in steps for span in list_spans(step)]
        worktree = Worktree.of(store.folder.parent, even_if_removed=True)
        revise = Upstream(worktree).subtract if worktree else None
        return sum_changes(store, spans, revise), {step.id for step in steps if step.after}

    changes, covered = await in_thread(collect)
    wrote = (
        turn for turn in turns[::-1] if turn.ended and _could_change_files(turn) and turn.runner.can_write
    )
    return store, changes, [turn.id for turn in wrote if turn.id not in covered]


async def _find_turn(rt: Storage, session: StoredSession, id_or_number: str) -> Turn:
    return await rt.queries.turn(session.id, await rt.queries.turn_id(session.id, id_or_number))


def _could_change_files(turn: Turn) -> bool:
    return turn.started_at is not None and traits_of(turn.runner.name).writes_workspace
