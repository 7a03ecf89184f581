"""Listing, restoring and emptying the trash. A member has only the entries of their own sessions."""

import os
import re
from pathlib import Path

from turnkeeper.api import payloads as p
from turnkeeper.api.auth import Caller
from turnkeeper.api.changes import MAX_NAMED
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.api.trash import Emptied, Restore, Restored, TrashItem
from turnkeeper.formatting import join_names, pluralize
from turnkeeper.journal import decisions as d
from turnkeeper.runtime.context import Runtime, Storage
from turnkeeper.runtime.trash_store import cause_of
from turnkeeper.sessions.changes import hold_folder, hold_session_and_folder
from turnkeeper.sessions.disk_budget import load_disk_budget
from turnkeeper.sessions.repositories import record_change
from turnkeeper.sessions.validation import invalid
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.folders import usable_folder
from turnkeeper.workspace.git import Repository, printable
from turnkeeper.workspace.trash import restoring
from turnkeeper.workspace.trash.entries import ID_PREFIX, Cause, Record

_ID = re.compile(rf"{ID_PREFIX}[0-9a-f]{{1,32}}")


async def list_items(rt: Storage, caller: Caller, session_id: str | None = None) -> list[TrashItem]:
    records = await _list_visible(rt, caller)
    return [_to_item(record, caller) for record in records if session_id in (None, record.cause.session_id)]


async def empty(rt: Storage, caller: Caller, entry_id: str | None) -> Emptied:
    """Delete one entry for good, or all that the caller sees."""
    records = [await _find(rt, caller, entry_id)] if entry_id else await _list_visible(rt, caller)
    for record in records:
        await rt.trash.remove(record.id)
    return Emptied(len(records), sum(record.size for record in records))


async def restore(rt: Runtime, caller: Caller, entry_id: str, where: Restore) -> Restored:
    """Put an entry's files back. The entry stays."""
    record = await _find(rt, caller, entry_id)
    if where.directory and where.session:
        raise invalid("Name either a `directory` or a `session` to restore into.")
    if where.session or (not where.directory and _came_from_a_session(record)):
        session = await rt.queries.session(where.session or record.cause.session_id or "", caller)
        return await _restore_into_session(rt, record, session)
    if rt.settings.temporal or not caller.admin:
        detail = f"{record.id} can be restored only into a session, since the server's folders are not yours."
        hint = "Name one with -s (`session`); `turnkeeper bundle` then gets its files."
        raise TurnkeeperError.of("invalid_request" if caller.admin else "forbidden", detail, hint=hint)
    cause = Cause("restore", record.cause.session_id, record.cause.session_name, caller.name)
    folder = _choose_folder(rt, record, where.directory)
    if folder is None:
        return await _restore(rt, record, cause, None)
    with hold_folder(rt, folder):
        return await _restore(rt, record, cause, folder)


def _came_from_a_session(record: Record) -> bool:
    """Return whether its files were in a worktree or a clone that was not itself removed."""
    return not record.root_removed and f"/sessions/{record.cause.session_id}/" in record.root


def _choose_folder(rt: Storage, record: Record, directory: str | None) -> Path | None:
    if directory is None:
        return Path(record.root) if not record.root_removed and os.path.isdir(record.root) else None
    if os.path.isabs(directory) and not Path(directory).resolve().is_relative_to(rt.settings.home):
        try:
            os.makedirs(directory, exist_ok=True)
        except OSError as error:
            raise TurnkeeperError.of("workspace_invalid", f"{directory!r} cannot be made: {error}") from error
    return usable_folder(directory, writing=True, data_folder=rt.settings.home)


async def _restore_into_session(rt: Runtime, record: Record, session: StoredSession) -> Restored:
    workspace = Path(session.workspace)
    async with (
        hold_session_and_folder(rt, session, workspace, "a restore"),
        rt.clones.opened(session, changing=True),
    ):
        if not workspace.is_dir():
            detail = f"The workspace of {session.name or session.id} is gone."
            raise TurnkeeperError.of("workspace_invalid", detail, hint="Name a folder with -C.")
        budget = await load_disk_budget(rt, session, restoring=record.id)
        if budget.limit is not None:
            await in_thread(budget.require_room, record.size)
        repository = await in_thread(Repository.find, workspace)
        root = repository.root if repository else workspace
        restored = await _restore(rt, record, cause_of("restore", session), root)
        paths = [file.path for file in restored.files]
        tell = (
            f"The user restored earlier versions of these files: {join_names(paths, 100)}." if paths else None
        )
        noted = d.note(p.FilesRestored(paths[:MAX_NAMED], len(paths), message=restored.message), tell=tell)
        await record_change(rt, session, noted, lambda: None)
    return restored


async def _restore(rt: Storage, record: Record, cause: Cause, folder: Path | None) -> Restored:
    async with rt.trash.opened(record) as entry:
        done = await in_thread(restoring.restore, rt.trash.local, cause, entry, record, folder)
    await rt.trash.save()
    message = f"Restored {pluralize(len(done.files), 'file')}."
    if done.branches:
        message += f" Its commits are on {join_names(done.branches)}."
    return Restored(done.files, done.branches, message, done.trashed.id if done.trashed else None)


async def _list_visible(rt: Storage, caller: Caller) -> list[Record]:
    return [record for record in await rt.trash.records() if caller.owner in (None, record.cause.owner)]


async def _find(rt: Storage, caller: Caller, entry_id: str) -> Record:
    record = await rt.trash.record(entry_id) if _ID.fullmatch(entry_id) else None
    if record is None or caller.owner not in (None, record.cause.owner):
        raise TurnkeeperError.of("trash_not_found", f"The trash has no entry {entry_id!r}.")
    return record


def _to_item(record: Record, caller: Caller) -> TrashItem:
    return TrashItem(
        id=record.id,
        operation=record.cause.operation,
        session=record.cause.session_id,
        session_name=record.cause.session_name,
        time=format_timestamp(record.time),
        folder=printable(record.root if caller.admin else os.path.basename(record.root)),
        folder_removed=record.root_removed,
        paths=[printable(file.path) for file in record.files],
        bytes=record.size,
    )
