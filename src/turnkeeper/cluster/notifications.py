"""Turns PostgreSQL's notifications into pokes. A trigger sends them, and they carry no data.

Servers hear of every commit. A worker hears only of what others write to its own sessions.
"""

import asyncio
import logging
from typing import NoReturn

import psycopg
from psycopg import sql

from turnkeeper.sessions.runtime import Storage

log = logging.getLogger(__name__)

SERVERS = "turnkeeper"
RECONNECT_SECONDS = 0.5


async def relay(storage: Storage, channel: str) -> NoReturn:
    changes, engine = storage.journal.changes, storage.database.engine
    _, address = engine.dialect.create_connect_args(engine.url)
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
