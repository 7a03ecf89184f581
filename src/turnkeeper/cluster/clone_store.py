"""A cluster's clone store. A session's files are in the database; any machine's folder is only a copy."""

import asyncio
import logging
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from turnkeeper import clock
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.api.sessions import Source
from turnkeeper.cluster import copies
from turnkeeper.cluster.snapshots import Manifest, SnapshotStore, Version, read_version
from turnkeeper.files import remove_tree, write_private
from turnkeeper.journal.state import State
from turnkeeper.redaction import Redactor
from turnkeeper.runtime.clone_store import Clone, CloneStore, Save
from turnkeeper.settings import Settings
from turnkeeper.store.commits import session_not_found
from turnkeeper.store.database import Database
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import printable

log = logging.getLogger(__name__)

UNUSED_SECONDS = 86400


class _Copy(Struct, frozen=True):
    """Which save a folder is a copy of."""

    # A turn may have been lost in this folder, so after any move it is worth nothing.
    moves: int = 0
    manifest: Manifest = Manifest()
    # Something other than a turn began to change it, and did not save.
    spoiled: bool = False
    # A copy is never flushed to the disk, so it is not trusted after the machine has been down.
    boot_id: str = ""

    @property
    def version(self) -> Version:
        return Version(self.moves, self.manifest.number)


def _metadata_file(folder: Path) -> Path:
    return folder / "copy.json"


def _read_metadata(folder: Path) -> _Copy | None:
    try:
        copy = msgspec.json.decode(_metadata_file(folder).read_bytes(), type=_Copy)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    return copy if copy.boot_id == clock.read_boot_id() else None


def _write_metadata(folder: Path, copy: _Copy) -> None:
    write_private(
        _metadata_file(folder),
        msgspec.json.encode(msgspec.structs.replace(copy, boot_id=clock.read_boot_id())),
        durable=False,
    )


class SharedCloneStore(CloneStore):
    def __init__(self, settings: Settings, database: Database, saves: SnapshotStore) -> None:
        super().__init__(settings)
        self._database = database
        self.saves = saves

    @asynccontextmanager
    async def saving(self, source: Source | None, state: State, redactor: Redactor) -> AsyncIterator[Save]:
        folder = self.settings.session_folder(state.session_id)
        copy = source and _read_metadata(folder)
        if source and not copy and state.turn and state.turn.sent:
            detail = "The machine went down before the turn's files were saved, so they cannot be trusted."
            raise TurnkeeperError.of("save_failed", detail)
        # Nothing has been done here, and the last save stands.
        if not (source and copy):
            yield Save()
            return
        clone = Clone(state.session_id, source, folder)
        async with _scratch(folder) as scratch:
            try:
                tags = await in_thread(self.remotes.list_cached_tags, source.repository)
                delta = await in_thread(copies.pack, clone, copy.manifest, state, redactor, tags, scratch)
            except (TurnkeeperError, OSError) as error:
                raise TurnkeeperError.of("save_failed", printable(str(error))) from error
            yield Save(
                partial(self.saves.store, session_id=state.session_id, delta=delta), delta.newly_left_out
            )
        _write_metadata(folder, _Copy(copy.moves, delta.manifest))

    def duplicate(self, session_id: str, fork_id: str) -> None:
        super().duplicate(session_id, fork_id)
        _write_metadata(self.settings.session_folder(fork_id), _Copy())

    def begin(self, clone: Clone, commits: Sequence[str]) -> None:
        super().begin(clone, commits)
        _write_metadata(clone.folder, _Copy())

    async def has_files(self, session: StoredSession) -> bool:
        latest = await self._database.read(partial(read_version, session_id=session.id))
        return bool(latest and latest.saves)

    async def list_left_out(self, session: StoredSession) -> list[str]:
        latest = await self._database.read(partial(self.saves.manifest, session_id=session.id))
        return latest.left_out

    @property
    def max_upload_bytes(self) -> int:
        return min(super().max_upload_bytes, copies.MAX_FILE_BYTES)

    async def require_saveable(self, session: StoredSession, path: str) -> None:
        if await in_thread(copies.is_never_saved, Path(session.workspace), path):
            detail = f"{path!r} is ignored by git, or in a submodule, so a cluster's worker would not get it."
            raise TurnkeeperError.of("invalid_request", detail, hint="Upload it under another path.")

    async def keep_swept(self, in_use: Callable[[str], bool] = lambda _: False) -> NoReturn:
        """Remove the copies of sessions that are gone, have moved, or have not been used for a day."""
        while True:
            for folder in self.settings.home.glob("sessions/*"):
                try:
                    await self._sweep(folder, in_use)
                except (TurnkeeperError, OSError) as error:
                    log.warning("a copy was not swept: %s", error, extra={"session_id": folder.name})
            await asyncio.sleep(self.settings.failover_after * 2)

    async def _sweep(self, folder: Path, in_use: Callable[[str], bool]) -> None:
        lock = self.lock(folder.name)
        if lock.locked() or in_use(folder.name):
            return
        async with lock:
            copy = _read_metadata(folder)
            latest = await self._database.read(partial(read_version, session_id=folder.name))
            wanted = copy and latest and latest.moves == copy.moves
            if not (wanted and time.time() - _metadata_file(folder).stat().st_mtime < UNUSED_SECONDS):
                await in_thread(_discard, folder)

    async def _fetch(self, clone: Clone, changing: bool) -> bool:
        copy = _read_metadata(clone.folder)
        anew = False
        latest = await self._database.read(partial(read_version, session_id=clone.session_id))
        if latest is None:
            raise session_not_found(clone.session_id)
        if copy is None or copy.spoiled or copy.moves != latest.moves:
            copy = await self._rebuild(clone)
            anew = True
        elif copy.version != latest:
            try:
                copy = await self._catch_up(clone, copy)
            except StoreError:
                raise
            except TurnkeeperError as error:
                log.warning("the copy is made anew: %s", error, extra={"session_id": clone.session_id})
                copy = await self._rebuild(clone)
                anew = True
        if changing:
            _write_metadata(clone.folder, msgspec.structs.replace(copy, spoiled=True))
        return anew

    async def _rebuild(self, clone: Clone) -> _Copy:
        await in_thread(_discard, clone.folder)
        await in_thread(self.remotes.clone, clone.source, clone.workspace)
        return await self._catch_up(clone, _Copy())

    async def _catch_up(self, clone: Clone, held: _Copy) -> _Copy:
        def download(connection: Connection) -> _Copy:
            # A save that commits meanwhile drops pieces that this one needs.
            connection = connection.execution_options(isolation_level="SERIALIZABLE")
            found = read_version(connection, clone.session_id)
            latest = self.saves.manifest(connection, clone.session_id)
            for span in copies.list_missing_spans(held.manifest, latest, scratch):
                self.saves.download(connection, clone.session_id, span)
            return _Copy(found.moves if found else 0, latest)

        async with _scratch(clone.folder) as scratch:
            copy = await self._database.read(download)
            _metadata_file(clone.folder).unlink(missing_ok=True)
            limit = self.settings.max_untracked_bytes
            await in_thread(copies.catch_up, clone, held.manifest, copy.manifest, scratch, limit)
        _write_metadata(clone.folder, copy)
        return copy


def _discard(folder: Path) -> None:
    _metadata_file(folder).unlink(missing_ok=True)
    remove_tree(folder)


@asynccontextmanager
async def _scratch(folder: Path) -> AsyncIterator[Path]:
    scratch = Path(tempfile.mkdtemp(dir=folder, prefix="moving-"))
    try:
        yield scratch
    finally:
        await in_thread(remove_tree, scratch)
