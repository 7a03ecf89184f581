"""The tables of webhooks, and the queuing of a message in the transaction that causes it.

A message is whole, so it outlives its session or task. It takes its position from the feed's counter, whose
row lock makes positions visible in order. With no webhook, none is stored.
"""

import time
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    LargeBinary,
    Table,
    Text,
    exists,
    insert,
    select,
    update,
)

from turnkeeper.api.events import Event
from turnkeeper.api.webhooks import SessionMessage, SessionMessageData, SessionSummary, TaskMessage
from turnkeeper.ids import new_id
from turnkeeper.store.tables import feed_head, metadata, required, sessions

# The URL and the secret are in the vault.
webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    # Patterns, with spaces between them.
    required("events", Text),
    required("created_at", Double),
    # Its cursor: the last message that it is done with.
    required("position", BigInteger),
    required("dropped", BigInteger),
    required("failures", BigInteger),
    Column("error", Text),
    required("retry_at", Double),
    Column("delivered_at", Double),
    Column("disabled_at", Double),
    Column("holder", Text),
    required("lease_until", Double),
)

messages = Table(
    "webhook_messages",
    metadata,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    # Not the position, which is used again after a backup has been restored.
    required("id", Text),
    required("type", Text),
    required("time", Double),
    required("body", LargeBinary),
)

IS_ENABLED = webhooks.c.disabled_at.is_(None)
HAS_WEBHOOKS = exists().where(IS_ENABLED)


class _Labelled(Struct):
    metadata: dict[str, str] = {}


def queue_session_messages(connection: Connection, events: Sequence[Event], first_position: int) -> None:
    """Queue a message for each of one session's events, at the position that it has in the feed."""
    query = select(*sessions.c["id", "name", "owner", "options"]).where(sessions.c.id == events[0].session_id)
    row = connection.execute(query).one()
    session = SessionSummary(
        row.id, row.name, row.owner, msgspec.json.decode(row.options, type=_Labelled).metadata
    )
    for position, event in enumerate(events, first_position):
        message = SessionMessage(
            type=event.type, timestamp=event.time, data=SessionMessageData(session, event)
        )
        _insert(connection, position, message)


def queue_task_message(connection: Connection, message: TaskMessage) -> None:
    """Queue a message. Call it last in a transaction, since every other one then waits for the counter."""
    advance = update(feed_head).values(position=feed_head.c.position + 1).returning(feed_head.c.position)
    _insert(connection, connection.execute(advance).scalar_one(), message)


def _insert(connection: Connection, position: int, message: SessionMessage | TaskMessage) -> None:
    row = {"position": position, "id": new_id("msg"), "type": message.type, "time": time.time()}
    connection.execute(insert(messages), {**row, "body": msgspec.json.encode(message)})
