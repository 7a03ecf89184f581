"""Where the trash's entries rest. On one machine, that is the folder in which they are made."""

import contextlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.journal.decisions import notice
from turnkeeper.settings import Settings
from turnkeeper.store.journal import Journal
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import printable
from turnkeeper.workspace.trash.entries import Cause, Record, Trash, TrashEntry
from turnkeeper.workspace.trash.rewriting import settle

log = logging.getLogger(__name__)


def cause_of(operation: str, session: StoredSession) -> Cause:
    return Cause(operation, session.id, session.name, session.owner)


class TrashStore:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self.local = Trash(settings.home)
        self._journal = journal
        # Each entry's session and size. A record never changes, and reading all for each upload is slow.
        self._sizes: dict[str, tuple[str | None, int]] = {}

    async def recover(self) -> None:
        """Settle the operations that the last server left half done. Call it before any turn runs."""
        for entry in self.local.entries():
            if not entry.is_closed:
                pending = None if entry.record() else entry.pending()
                await in_thread(settle, entry)
                if pending and pending.edits:
                    await self._announce_rollback(pending.record)
        await self.save()

    async def save(self) -> None:
        """Make the entries that were closed on this machine last."""

    async def records(self) -> list[Record]:
        """Newest first."""
        return await in_thread(
            lambda: [record for entry in self.local.entries() if (record := entry.record())]
        )

    async def list_ids(self) -> list[str]:
        """List the entries' ids, newest first. One that is still being made has no record yet."""
        return [entry.folder.name for entry in await in_thread(self.local.entries)]

    async def measure_entries(self, session_id: str) -> dict[str, int]:
        """Return the size of each of a session's entries, by its id."""
        sizes = {}
        for entry_id in await self.list_ids():
            if entry_id in self._sizes:
                sizes[entry_id] = self._sizes[entry_id]
            elif record := await self.record(entry_id):
                sizes[entry_id] = (record.cause.session_id, record.size)
        self._sizes = sizes
        return {entry_id: size for entry_id, (session, size) in sizes.items() if session == session_id}

    async def record(self, entry_id: str) -> Record | None:
        return await in_thread(self.local.entry(entry_id).record)

    @asynccontextmanager
    async def opened(self, record: Record) -> AsyncIterator[TrashEntry]:
        """Have an entry's content on this machine."""
        yield self.local.entry(record.id)

    async def remove(self, entry_id: str) -> None:
        await in_thread(self.local.entry(entry_id).remove)

    async def _announce_rollback(self, record: Record) -> None:
        cause = record.cause
        folder = printable(record.root)
        message = f"A crash cut `{cause.operation}` short, so its changes in {folder} were taken back."
        log.warning(message, extra={"session_id": cause.session_id})
        # The session may have gone, or the disk be full.
        with contextlib.suppress(TurnkeeperError):
            await self._journal.record(cause.session_id or "", notice("rolled_back", message))
