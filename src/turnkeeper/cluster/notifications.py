"""Tells other processes that a journal has grown, by PostgreSQL's notifications. They carry no data.

Servers hear of every commit, and a worker of what others write to its own sessions. A trigger
announces all but a host's own commits, which are nearly all there are: a transaction that notifies
holds a database-wide lock until it is on disk, so those are announced afterwards.
"""

import asyncio
import contextlib
import logging
from typing import NoReturn

import psycopg
from psycopg import sql
from sqlalchemy import text

from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.sessions.runtime import Storage
from turnkeeper.store.commits import Commit
from turnkeeper.store.postgres import connection_parameters

log = logging.getLogger(__name__)

SERVERS = "turnkeeper"
RECONNECT_SECONDS = 0.5

_NOTIFY = text(f"SELECT pg_notify('{SERVERS}', id) FROM unnest(CAST(:ids AS text[])) id")


class Announcer:
    """A worker's. What a crash keeps it from sending, the servers' slow poll finds."""

    def __init__(self, storage: Storage) -> None:
        self._database = storage.database
        self._grown: set[str] = set()
        self._due = asyncio.Event()
        storage.journal.changes.listeners.append(self._note)

    async def run(self) -> NoReturn:
        while True:
            await self._due.wait()
            await self.flush()

    async def flush(self) -> None:
        self._due.clear()
        grown, self._grown = list(self._grown), set()
        with contextlib.suppress(TurnkeeperError):
            await self._database.read(lambda connection: connection.execute(_NOTIFY, {"ids": grown}).close())

    def _note(self, commit: Commit) -> None:
        self._grown.add(commit.state.session_id)
        self._due.set()


async def relay(storage: Storage, channel: str) -> NoReturn:
    changes, address = storage.journal.changes, connection_parameters(storage.database.engine)
    heard = True
    while True:
        try:
            async with await psycopg.AsyncConnection.connect(**address, autocommit=True) as connection:
                heard = True
                while True:
                    # Repeated, it shows a dead connection. The slow poll makes up for what that missed.
                    await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(channel)))
                    changes.poke_all()
                    async for notice in connection.notifies(timeout=storage.settings.heartbeat):
                        topic, _, origin = notice.payload.partition(" ")
                        if origin != address["application_name"]:
                            changes.poke(topic)
        except psycopg.Error as error:
            if heard:
                log.warning("not listening to the database: %s", error)
            heard = False
            await asyncio.sleep(RECONNECT_SECONDS)
