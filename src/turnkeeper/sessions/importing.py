"""Makes a session from a thread that Codex ran by itself. The thread's own files are only read."""

import asyncio
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.replay import NewImport, Summary
from turnkeeper.codex.launch import user_codex
from turnkeeper.files import remove_tree
from turnkeeper.ids import new_id
from turnkeeper.journal import decisions as d
from turnkeeper.redaction import Redactor
from turnkeeper.replay.history import History, RecordBuffer, copy_while_reading
from turnkeeper.replay.threads import RolloutFile, RolloutIndex, read_rollout
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.digest import build_digest
from turnkeeper.runtime.idempotency import find_earlier_result, make_key
from turnkeeper.sessions.codex_defaults import complete_options
from turnkeeper.sessions.foreign_journal import close_foreign_journal
from turnkeeper.sessions.lifecycle import store_session
from turnkeeper.sessions.repositories import require_repository
from turnkeeper.sessions.validation import invalid
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.folders import usable_folder

_FROM_A_DIGEST = "You have only this digest of the conversation so far.\n\n"
_TOO_OLD = "The rollout is too old for Codex to resume, so a new thread goes on from a digest of it."


@dataclass(frozen=True)
class _Found:
    index: RolloutIndex
    # The thread's own rollout is the last.
    lineage: list[RolloutFile]


async def import_thread(
    rt: Runtime, new: NewImport, *, key: str | None = None, owner: str | None = None
) -> StoredSession:
    require_repository(rt.settings, None)
    repeat = make_key(f"{owner or ''}/imports", key, msgspec.structs.replace(new, shell=None))
    if first := await find_earlier_result(rt, repeat):
        return await rt.queries.session(first.session_id)
    options = complete_options(new, new.workspace, rt.settings)
    found = await asyncio.to_thread(_find, new, user_codex(options).home)
    rollout = found.lineage[-1]
    if new.workspace is None:
        # The thread's own folder may have a config too.
        options = complete_options(new, rollout.meta.cwd, rt.settings)
    session_id = new_id("ses")
    workspace = _choose_workspace(rt, new, rollout)
    await rt.placement.check(session_id, workspace, options)
    redactor = rt.secret_store.redactor(options)

    folder = rt.settings.session_folder(session_id)
    resumable = rollout.meta.cli_version is not None
    try:
        buffer = RecordBuffer(folder / "imported-records")
        summary = await asyncio.to_thread(
            _copy_thread, found, buffer, rt.settings.rollouts(session_id), redactor
        )
        history: list[d.Decision] = [
            d.ThreadChanged(rollout.meta.id if resumable else None),
            redactor.value(_make_notice(rollout, workspace, summary)),
        ]
        past = await close_foreign_journal(buffer.batches)
        session = await store_session(
            rt, session_id, new.name, workspace, options, owner=owner, history=history, once=repeat, past=past
        )
    except Exception:
        await asyncio.to_thread(remove_tree, folder)
        raise
    buffer.discard()
    if not resumable and session.id == session_id:
        told = _FROM_A_DIGEST + await build_digest(rt.journal.events(session_id), options)
        await rt.journal.record(session_id, d.notice("thread_replaced", _TOO_OLD, tell=told))
    return await rt.queries.session(session.id)


def _find(new: NewImport, codex_home: Path) -> _Found:
    if sum(given is not None for given in (new.file, new.thread, new.last_in)) != 1:
        raise invalid("Give exactly one of `file`, `thread` and `last_in`.")
    index = RolloutIndex.of(codex_home, Path(new.file) if new.file else None)
    if new.file:
        rollout = read_rollout(Path(new.file))
    else:
        rollout = index.last_in(Path(new.last_in)) if new.last_in else index.thread(new.thread or "")
    return _Found(index, index.lineage(rollout))


def _choose_workspace(rt: Runtime, new: NewImport, rollout: RolloutFile) -> Path:
    writing = new.permissions != "read-only"
    hint = "Name the folder to go on in with -C (`workspace`)."
    if new.workspace is not None:
        return usable_folder(new.workspace, writing=writing, data_folder=rt.settings.home)
    if rollout.meta.cwd is None:
        raise TurnkeeperError.of("workspace_invalid", "The rollout does not name its folder.", hint=hint)
    try:
        return usable_folder(rollout.meta.cwd, writing=writing, data_folder=rt.settings.home)
    except TurnkeeperError as error:
        raise TurnkeeperError.of(
            error.code, f"The thread's folder {error.problem.detail}", hint=hint
        ) from error


def _copy_thread(found: _Found, buffer: RecordBuffer, rollouts: Path, redactor: Redactor) -> Summary:
    """Read a thread into the history, and copy its rollouts.

    The rollout may still be growing, so the history and Codex's copy come from one reading of it.
    """
    history = History(found.lineage[-1])
    buffer.add(
        history.steps(line for file in found.lineage for line in copy_while_reading(file, rollouts)), redactor
    )
    for subagent in found.index.subagents(found.lineage):
        deque(copy_while_reading(subagent, rollouts), maxlen=0)
    return history.summary()


def _make_notice(rollout: RolloutFile, workspace: Path, summary: Summary) -> d.Noted:
    meta = rollout.meta
    incomplete = [turn.turn for turn in summary.incomplete_turns]
    message = f"Imported from {rollout.path}."
    if incomplete:
        message += f" Turns whose record is incomplete: {', '.join(map(str, incomplete[:20]))}."
    if bad := summary.passed_over.get("bad_line"):
        message += f" Lines that could not be read: {bad.count:,}."
    moved = meta.cwd is not None and Path(meta.cwd).resolve() != workspace
    tell = f"The work has moved from {meta.cwd} to {workspace}. Look before you rely on a file."
    notice = p.Notice(
        "imported",
        message=message,
        source=str(rollout.path),
        thread_id=meta.id,
        codex_version=meta.cli_version,
        complete=summary.complete,
        incomplete_turns=incomplete,
    )
    return d.note(notice, tell=tell if moved else None)
