"""Creating, changing, forking, closing and removing sessions."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import problem
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import NewFork, NewSession, Source
from turnkeeper.codex.rollouts import copy_rollouts
from turnkeeper.ids import new_id
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import Past, Record, to_record
from turnkeeper.journal.reducer.reduce import reduce
from turnkeeper.journal.state import State
from turnkeeper.runners.choice import check_session
from turnkeeper.runtime.clone_store import SETUP_KEY, Clone
from turnkeeper.runtime.context import Runtime, Storage
from turnkeeper.runtime.digest import build_digest, fit_background
from turnkeeper.runtime.idempotency import find_earlier_result, make_key
from turnkeeper.runtime.leases import hold_session, require_open, require_quiet, wait_until
from turnkeeper.runtime.secrets import Sealed
from turnkeeper.sessions.codex_defaults import complete_options, narrow_to_profile
from turnkeeper.sessions.defaults import apply_defaults
from turnkeeper.sessions.removal import erase_journal, trash_files
from turnkeeper.sessions.repositories import name_empty_repository, plan_clone, require_fetched
from turnkeeper.sessions.validation import change_options, check_name
from turnkeeper.sessions.worktrees import Place, place_fork, place_new, remove_session_folder, require_saved
from turnkeeper.store.idempotency import IdempotencyKey, Repeated
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.folders import usable_folder


async def create(
    rt: Runtime,
    new: NewSession,
    *,
    key: str | None = None,
    owner: str | None = None,
    named: Collection[str] = (),
) -> StoredSession:
    """Create a session. `named` are the fields that the caller gave, which outrank a project's defaults."""
    repeat = make_key(f"{owner or ''}/sessions", key, msgspec.structs.replace(new, shell=None))
    if first := await find_earlier_result(rt, repeat):
        return await rt.queries.session(first.session_id)
    new, notices = await in_thread(apply_defaults, rt.settings, name_empty_repository(new), named)
    options = complete_options(new, new.workspace, rt.settings)
    session_id = new_id("ses")
    writing = options.permissions != "read-only"
    clone = await plan_clone(rt, session_id, new)
    workspace = (
        clone.workspace
        if clone
        else usable_folder(new.workspace or "", writing=writing, data_folder=rt.settings.home)
    )
    await check_session(rt.placement, session_id, workspace, options)
    place = await place_new(rt, session_id, new, workspace, options)
    return await store_session(
        rt,
        session_id,
        new.name,
        place.workspace,
        options,
        source=clone.source if clone else None,
        owner=owner,
        history=[*place.history, *notices],
        setup=new.setup,
        once=repeat,
    )


async def store_session(
    rt: Storage,
    session_id: str,
    name: str | None,
    workspace: Path,
    options: Options,
    *,
    source: Source | None = None,
    owner: str | None = None,
    history: Sequence[d.Decision] = (),
    populate: Callable[[Path], object] | None = None,
    once: IdempotencyKey | None = None,
    past: Past = tuple,
    setup: str | None = None,
) -> StoredSession:
    """Store a session, after `populate` has filled its folder. If that fails, nothing is left."""
    check_name(name)
    try:
        async with rt.clones.lock(session_id):
            if populate:
                await asyncio.to_thread(populate, rt.settings.session_folder(session_id))
            if source and setup:
                await rt.secret_store.vault.put(session_id, SETUP_KEY, msgspec.json.encode(setup))
            sealed = Sealed()
            records = [
                to_record(decision) for decision in (rt.secret_store.seal_options(sealed, options), *history)
            ]
            reduce(first := State(session_id), records, time.time())
            async with (
                rt.clones.saving(source, first, rt.secret_store.redactor(options)) as save,
                rt.secret_store.staging(session_id, sealed, save.job) as job,
            ):
                await rt.journal.create(
                    session_id,
                    records,
                    name=name,
                    workspace=str(workspace.relative_to(rt.settings.home) if source else workspace),
                    source=source,
                    owner=owner,
                    once=once,
                    past=past,
                    also=job,
                )
    except Exception as error:
        await _remove_files(rt, session_id)
        if not isinstance(error, Repeated):
            raise
        session_id = error.session_id
    return await rt.queries.session(session_id)


async def configure(rt: Runtime, session: StoredSession, changes: Mapping[str, Any]) -> StoredSession:
    """Change a session's options. The changes apply from the next turn that starts."""
    while not await _configure_unless_changed(rt, session, changes):
        session = await rt.queries.session(session.id)
    return await rt.queries.session(session.id)


async def _configure_unless_changed(rt: Runtime, session: StoredSession, changes: Mapping[str, Any]) -> bool:
    """Record the changes. False if the options have changed since `session` was read."""
    require_open(session.state)
    current = await rt.secret_store.options(session)
    changes = narrow_to_profile(current, changes, session.workspace)
    options = change_options(current, changes, rt.settings)
    await check_session(rt.placement, session.id, Path(session.workspace), options)
    sealed = Sealed()
    record = to_record(await rt.secret_store.seal_change(sealed, session.state, current, options))

    def decide(state: State) -> list[Record]:
        return [record] if state.configured == session.state.configured else []

    return (await rt.secret_store.append(session.id, decide, sealed)).last_record == record


async def fork(rt: Runtime, parent: StoredSession, new: NewFork, *, key: str | None = None) -> StoredSession:
    """Make a session with the parent's conversation and options, and its own copy of the rollouts."""
    session_id = new_id("ses")
    rollouts = rt.settings.rollouts(parent.id)

    def copy_files(folder: Path) -> None:
        if parent.source:
            rt.clones.duplicate(parent.id, session_id)
        copy_rollouts(rollouts, folder / rollouts.name)

    async with hold_session(rt, parent.id, "a fork") as state, rt.clones.opened(parent, exact=True):
        options = await rt.secret_store.options(parent)
        if parent.source:
            place = Place(Clone.of(rt.settings, session_id, parent.source).workspace)
        else:
            place = await place_fork(rt, session_id, new, parent, options)
        # The fork's journal has none of the parent's turns, and its thread may fail to resume.
        background = fit_background(await build_digest(rt.journal.events(parent.id), options))
        message = f"Forked from {parent.name or parent.id}."
        forked = p.Notice("forked", message=message, parent=parent.id, background=background)
        history: list[d.Decision] = [
            d.ThreadChanged(state.thread_id, fork=True),
            d.note(forked, tell="\n\n".join(state.untold)),
            *place.history,
        ]
        return await store_session(
            rt,
            session_id,
            new.name,
            place.workspace,
            options,
            source=parent.source,
            owner=parent.owner,
            history=history,
            populate=copy_files,
            setup=await rt.secret_store.unseal(parent.id, SETUP_KEY, ""),
            once=make_key(f"{parent.id}/forks", key, new),
        )


async def sleep(rt: Runtime, session: StoredSession) -> StoredSession:
    def decide(state: State) -> list[Record]:
        if state.current_turn_id:
            require_quiet(state)
        return [to_record(d.SleepRequested())] if state.agent.process else []

    await rt.journal.append(session.id, decide)
    return await wait_until(rt, session.id, lambda state: not state.sleep_requested)


async def dismiss_failure(rt: Runtime, session: StoredSession) -> StoredSession:
    if turn_id := session.state.failed_turn:
        await rt.journal.record(session.id, d.FailureDismissed(turn_id))
    return await rt.queries.session(session.id)


async def close(rt: Runtime, session: StoredSession) -> StoredSession:
    """Close a session: interrupt its turn, cancel its queue and end its agent. The history stays."""
    reason = "The session was closed."

    def decide(state: State) -> list[Record]:
        steps: list[d.Decision] = [
            d.TurnEnded(turn.id, "interrupted", problem("turn_cancelled", reason)) for turn in state.queue
        ]
        if state.turn:
            steps.append(d.StopRequested(state.turn.id, "interrupted", problem("turn_interrupted", reason)))
        return [] if state.closed else [*map(to_record, steps), to_record(d.Closed())]

    await rt.secret_store.append(session.id, decide)
    return await wait_until(rt, session.id, lambda state: not state.needs_host)


async def remove(
    rt: Runtime, session: StoredSession, *, force: bool = False, purge: bool = False, operation: str = "rm"
) -> None:
    """Delete a session. Its files go to the trash, unless `purge` deletes them and its entries there.

    Without `force`, it refuses a worktree or a clone with work that is saved nowhere else.
    """
    if not force:
        await require_saved(rt.settings, session.id)
        await require_fetched(rt, session)
    await close(rt, session)
    if not force and session.state.needs_host:
        # Its turn, or a command in the background, worked on until now.
        await require_saved(rt.settings, session.id)
        await require_fetched(rt, session)
    if not purge:
        async with hold_session(rt, session.id, "its removal"):
            await trash_files(rt, session, operation)
    await erase_journal(rt, session.id, force=force)
    await _remove_files(rt, session.id)
    for record in await rt.trash.records() if purge else ():
        if record.cause.session_id == session.id:
            await rt.trash.remove(record.id)


async def _remove_files(rt: Storage, session_id: str) -> None:
    await rt.secret_store.vault.clear(session_id)
    await asyncio.to_thread(remove_session_folder, rt.settings.session_folder(session_id))
