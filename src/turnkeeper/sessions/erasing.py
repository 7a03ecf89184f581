"""Deletes a session's journal, but never a record that Kafka has yet to get."""

import asyncio
import time

from sqlalchemy import Connection

from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.sessions.runtime import Storage
from turnkeeper.store.outbox import unpublished

# Closing a session adds records, so there are nearly always a few to wait for.
PATIENCE_SECONDS = 10
_KAFKA_IS_OFF = "Restart the server with TURNKEEPER_KAFKA_BROKERS set, or give them up with `rm --force`."


async def erase_journal(rt: Storage, session_id: str, *, force: bool = False) -> None:
    """`force` gives records up only on a server that no longer publishes."""
    publishing = bool(rt.settings.kafka_brokers)

    def require_published(connection: Connection) -> None:
        if (publishing or not force) and (
            count := unpublished(connection, session_id, publishing=publishing)
        ):
            detail = f"The session is closed, and is kept until Kafka has its last {count:,} records."
            raise TurnkeeperError.of("unpublished", detail, hint=None if publishing else _KAFKA_IS_OFF)

    deadline = time.monotonic() + min(PATIENCE_SECONDS, rt.settings.request_timeout) * publishing
    while True:
        try:
            return await rt.journal.remove(session_id, require_published)
        except TurnkeeperError as error:
            if error.code != "unpublished" or time.monotonic() >= deadline:
                raise
        await asyncio.sleep(0.1)
