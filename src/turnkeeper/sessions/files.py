"""Listing, downloading and uploading the files in a session's workspace."""

import asyncio
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import IO

from turnkeeper import clock
from turnkeeper.api import payloads as p
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.files import FileInfo, Uploaded
from turnkeeper.api.sessions import Page
from turnkeeper.formatting import format_size
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import State
from turnkeeper.runners.base import traits_of
from turnkeeper.runtime.context import Runtime, Storage
from turnkeeper.runtime.leases import Lease, require_open, require_quiet
from turnkeeper.runtime.reading import wait_for_state
from turnkeeper.runtime.trash_store import cause_of
from turnkeeper.runtime.workspace_access import plan_access
from turnkeeper.sessions.changes import hold_folder
from turnkeeper.sessions.disk_budget import load_disk_budget
from turnkeeper.sessions.repositories import record_change
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.executor import finish_in_thread, in_thread
from turnkeeper.workspace.objects import CHUNK
from turnkeeper.workspace.space import require_space
from turnkeeper.workspace.transfers import WorkspaceFiles

_PURPOSE = "an upload"
# The agent is told only so many things before a turn, and uploads must not crowd out the others.
_MAX_NAMED_TO_AGENT = 5


class _AnotherUpload(Exception):
    """The session is held for another upload, which will soon be done."""


async def list_files(
    rt: Storage, session: StoredSession, path: str, *, limit: int, after: str = ""
) -> Page[FileInfo]:
    """List a folder by name, or describe one file."""
    async with rt.clones.opened(session):
        return await in_thread((await _load_access(rt, session)).list_entries, path, limit, after)


async def open_file(rt: Storage, session: StoredSession, path: str) -> IO[bytes]:
    """Open a file for reading. The caller closes it."""
    async with rt.clones.opened(session):
        return await in_thread((await _load_access(rt, session)).open, path)


async def upload(
    rt: Runtime,
    session: StoredSession,
    path: str,
    chunks: AsyncIterable[bytes],
    *,
    declared_size: int = 0,
    executable: bool | None = None,
) -> Uploaded:
    """Write a file. It is received whole first, so a slow or broken upload holds up no turn."""
    budget = await load_disk_budget(rt, session)

    def require_acceptable(size: int) -> None:
        _require_within(size, rt.clones.max_upload_bytes)
        budget.require_possible(size)

    # All is checked again later. This spares the caller from sending a large file in vain.
    require_acceptable(declared_size)
    require_space(rt.settings.home, declared_size)
    _require_no_writer(session.state, await _find_reading_turn(rt, session.state))
    async with rt.clones.opened(session):
        await _load_access_for_upload(rt, session, path)
    with tempfile.TemporaryFile(dir=rt.settings.home) as content:
        async for piece in _join_chunks(chunks):
            require_acceptable(content.tell() + len(piece))
            require_space(rt.settings.home, len(piece))
            await asyncio.to_thread(content.write, piece)
        async with _hold_for_upload(rt, session) as state, rt.clones.opened(session, changing=True):
            files = await _load_access_for_upload(rt, session, path)
            # The uploads that were ahead of this one may have added to the trash.
            require_room = (await load_disk_budget(rt, session)).require_room
            with hold_folder(rt, files.root):
                cause = cause_of("upload", session)
                uploaded = await finish_in_thread(
                    files.write, path, content, executable, rt.trash.local, cause, require_room
                )
            await rt.trash.save()
            if uploaded.status != "unchanged":
                await record_change(rt, session, _make_note(uploaded, state), lambda: None)
    return uploaded


async def _load_access(rt: Storage, session: StoredSession) -> WorkspaceFiles:
    workspace = Path(session.workspace)
    if not workspace.is_dir():
        detail = f"The workspace of {session.name or session.id} is gone."
        raise TurnkeeperError.of(
            "workspace_invalid", detail, hint="`turnkeeper trash ls` may list its files."
        )
    return await in_thread(
        plan_access, rt.settings, session.id, workspace, await rt.secret_store.options(session)
    )


async def _load_access_for_upload(rt: Storage, session: StoredSession, path: str) -> WorkspaceFiles:
    files = await _load_access(rt, session)
    await rt.clones.require_saveable(session, await in_thread(files.resolve_for_upload, path))
    return files


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        hint = "Split the file, or ask an admin about the setting `max_upload_bytes`."
        raise TurnkeeperError.of("body_too_large", f"The limit for a file is {limit:,} bytes.", hint=hint)


async def _join_chunks(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytearray]:
    """Join small chunks into pieces that are worth a thread's time."""
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        if len(pending) >= CHUNK:
            yield pending
            pending = bytearray()
    yield pending


def _is_held_for_upload(state: State) -> bool:
    reserved = state.reservation(clock.now(state.clock))
    return reserved is not None and reserved.purpose == _PURPOSE


async def _find_reading_turn(rt: Storage, state: State) -> str | None:
    """Return the id of the running turn, if an upload can go on beside it."""
    # A cluster's worker saves the files after any turn, which would undo the upload.
    if state.turn is None or rt.settings.temporal:
        return None
    options = await rt.secret_store.load_options(state, in_use=True)
    writes = traits_of(state.turn.runner).writes_workspace and options.permissions != "read-only"
    return None if writes else state.turn.id


def _require_no_writer(state: State, reading_turn: str | None) -> None:
    """Refuse a session whose files may be changing, other than by an upload."""
    require_open(state)
    only_reads = state.turn is not None and state.turn.id == reading_turn
    if not (only_reads or _is_held_for_upload(state)):
        require_quiet(state)


@asynccontextmanager
async def _hold_for_upload(rt: Storage, session: StoredSession) -> AsyncIterator[State]:
    """Hold the session, after any uploads that are ahead of this one."""
    reading_turn = await _find_reading_turn(rt, await rt.journal.state(session.id))

    def guard(state: State) -> None:
        if _is_held_for_upload(state):
            raise _AnotherUpload
        _require_no_writer(state, reading_turn)

    async with AsyncExitStack() as stack:
        while True:
            try:
                state = await stack.enter_async_context(
                    Lease.for_request(rt, session.id, _PURPOSE).held(guard)
                )
                break
            except _AnotherUpload:
                await wait_for_state(rt, session.id, lambda state: not _is_held_for_upload(state), 1)
        yield state


def _make_note(uploaded: Uploaded, state: State) -> d.Noted:
    message = f"Uploaded {uploaded.path} ({format_size(uploaded.size)})."
    if len(state.untold) < _MAX_NAMED_TO_AGENT:
        tell = f"The user uploaded the file {uploaded.path!r} to the workspace."
    else:
        tell = "The user uploaded more files. Read a file again before you rely on what it holds."
    return d.note(p.FilesUploaded([uploaded.path], 1, message=message), tell=tell)
