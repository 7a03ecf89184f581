"""A cluster's trash. An entry is made in a server's data folder, and then moved into the sealed table.

Its id stands in the place of a session's. Its record is written last, so a listed entry is whole.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

from sqlalchemy import select

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import remove_tree
from turnkeeper.runtime.trash_store import TrashStore
from turnkeeper.settings import Settings
from turnkeeper.store.cluster_tables import sealed
from turnkeeper.store.journal import Journal
from turnkeeper.store.vault import Vault
from turnkeeper.workspace import path_json
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.trash.entries import ID_PREFIX, Record, TrashEntry

PIECE_BYTES = 4 << 20
_RECORD = "record"
_IDS = (
    select(sealed.c.session_id)
    .where(sealed.c.session_id.startswith(ID_PREFIX, autoescape=True), sealed.c.key == _RECORD)
    .order_by(sealed.c.session_id.desc())
)


class SharedTrash(TrashStore):
    def __init__(self, settings: Settings, journal: Journal, vault: Vault) -> None:
        super().__init__(settings, journal)
        self._data_folder = settings.home
        self._database = journal.database
        self._vault = vault
        self._saving = asyncio.Lock()

    async def save(self) -> None:
        async with self._saving:
            for entry in self.local.entries():
                if entry.is_closed and (record := entry.record()):
                    await self._upload(entry, record)
                    await in_thread(entry.remove)

    async def records(self) -> list[Record]:
        return [record for entry_id in await self.list_ids() if (record := await self.record(entry_id))]

    async def list_ids(self) -> list[str]:
        await self.save()
        return await self._database.read(lambda connection: list(connection.scalars(_IDS)))

    async def record(self, entry_id: str) -> Record | None:
        stored = await self._vault.get(entry_id, _RECORD)
        return None if stored is None else path_json.decode(stored, Record)

    @asynccontextmanager
    async def opened(self, record: Record) -> AsyncIterator[TrashEntry]:
        copy = TrashEntry(Path(tempfile.mkdtemp(dir=self._data_folder, prefix="restoring-")))
        try:
            for kept in {file.entry.blob: file for file in record.files}.values():
                copy.blob(kept.entry).parent.mkdir(exist_ok=True)
                with copy.blob(kept.entry).open("wb") as file:
                    while file.tell() < kept.size:
                        piece = await self._vault.get(record.id, f"{kept.entry.blob}/{file.tell()}")
                        if not piece:
                            raise TurnkeeperError.of("trash_not_found", f"{record.id} has just been deleted.")
                        await in_thread(file.write, piece)
            yield copy
        finally:
            await in_thread(remove_tree, copy.folder)

    async def remove(self, entry_id: str) -> None:
        await self._vault.clear(entry_id)

    async def _upload(self, entry: TrashEntry, record: Record) -> None:
        for content in {file.entry.blob: file.entry for file in record.files}.values():
            with entry.blob(content).open("rb") as file:
                for start in count(0, PIECE_BYTES):
                    if not (piece := await in_thread(file.read, PIECE_BYTES)):
                        break
                    await self._vault.put(record.id, f"{content.blob}/{start}", piece)
        await self._vault.put(record.id, _RECORD, path_json.encode(record))
