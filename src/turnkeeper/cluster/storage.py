"""The storage of a cluster's servers and workers, which keep nothing that matters on their own disks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import psycopg

from turnkeeper.cluster.saves import Saves
from turnkeeper.cluster.shelf import SharedShelf
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.protocol.options import Options
from turnkeeper.sessions.runtime import Storage
from turnkeeper.sessions.sealing import Sealing
from turnkeeper.store.cipher import Cipher
from turnkeeper.store.keys import require_keys
from turnkeeper.store.postgres import connection_parameters
from turnkeeper.store.queries import StoredSession
from turnkeeper.store.shared_vault import SharedVault

REMEMBERED_OPTIONS = 4096


class _SharedSealing(Sealing):
    def __init__(self, storage: Storage, cipher: Cipher) -> None:
        super().__init__(SharedVault(storage.database, cipher), storage.settings)
        self._address, self._changes = connection_parameters(storage.database.engine), storage.journal.changes
        self._remembered: dict[tuple[str, int], Options] = {}

    async def options(self, session: StoredSession) -> Options:
        """Remembered, which takes a round trip off every turn. Each change has a record of its own."""
        version = (session.id, session.state.configured)
        options = self._remembered.pop(version, None) or await super().options(session)
        self._remembered[version] = options
        if len(self._remembered) > REMEMBERED_OPTIONS:
            del self._remembered[next(iter(self._remembered))]
        return options

    @asynccontextmanager
    async def changing(self, session_id: str) -> AsyncIterator[None]:
        """Against other processes too. The lock has its own connection, and is lost with it."""
        try:
            async with (
                super().changing(session_id),
                await psycopg.AsyncConnection.connect(**self._address) as lock,
            ):
                await lock.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [session_id])
                # The notification of the last holder's change may still be on its way to a host.
                self._changes.poke(session_id)
                yield
        except psycopg.Error as error:
            raise TurnkeeperError.of("store_unavailable", str(error)) from error


def shared(storage: Storage) -> tuple[Storage, SharedShelf]:
    """With the vault and the shelf moved into the database."""
    cipher = Cipher.of(storage.settings)
    require_keys(storage.database, cipher)
    shelf = SharedShelf(storage.settings, storage.database, Saves(cipher))
    return replace(storage, sealing=_SharedSealing(storage, cipher), shelf=shelf), shelf
