"""Where the trash's entries rest. On one machine, that is the folder in which they are made."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnkeeper.settings import Settings
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.trash.entries import Cause, Record, Trash, TrashEntry
from turnkeeper.workspace.trash.rewriting import settle


def cause_of(operation: str, session: StoredSession) -> Cause:
    return Cause(operation, session.id, session.name, session.owner)


class TrashStore:
    def __init__(self, settings: Settings) -> None:
        self.local = Trash(settings.home)

    async def recover(self) -> None:
        """Settle the operations that the last server left half done. Call it before any turn runs."""
        for entry in self.local.entries():
            if not entry.is_closed:
                await in_thread(settle, entry)
        await self.save()

    async def save(self) -> None:
        """Make the entries that were closed on this machine last."""

    async def records(self) -> list[Record]:
        """Newest first."""
        return await in_thread(
            lambda: [record for entry in self.local.entries() if (record := entry.record())]
        )

    async def record(self, entry_id: str) -> Record | None:
        return await in_thread(self.local.entry(entry_id).record)

    @asynccontextmanager
    async def opened(self, record: Record) -> AsyncIterator[TrashEntry]:
        """Have an entry's content on this machine."""
        yield self.local.entry(record.id)

    async def remove(self, entry_id: str) -> None:
        await in_thread(self.local.entry(entry_id).remove)
