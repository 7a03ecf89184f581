"""Webhooks' rows: their cursors, who sends for each, and the messages that they have yet to be sent."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Row, delete, exists, func, insert, select, update

from turnkeeper.api.webhooks import EVENT_TYPES, is_subscribed
from turnkeeper.runtime.context import Storage
from turnkeeper.store.holders import is_free_for
from turnkeeper.store.tables import feed_head
from turnkeeper.store.webhook_messages import IS_ENABLED, messages, webhooks

# The topic on which this process's dispatcher hears that a webhook was added or removed. In the vault, it
# stands in the place of a session's id.
WEBHOOKS = "webhooks"

_IS_BEHIND = exists().where(messages.c.position > webhooks.c.position)


class Destination(Struct, frozen=True):
    """What the vault has of a webhook. A URL can be a secret too."""

    url: str
    secret: str
    version: int = 1


class Message(NamedTuple):
    position: int
    id: str
    body: bytes


@dataclass
class Progress:
    """The columns that the sender changes."""

    position: int
    dropped: int = 0
    failures: int = 0
    error: str | None = None
    retry_at: float = 0
    delivered_at: float | None = None
    disabled_at: float | None = None

    def count_delivery(self, message: Message) -> None:
        self.position = message.position
        self.delivered_at = time.time()
        self.failures = 0
        self.error = None
        self.retry_at = 0


@dataclass(frozen=True)
class StoredWebhook:
    id: str
    events: list[str]
    created_at: float
    progress: Progress

    @property
    def types(self) -> list[str]:
        return [name for name in EVENT_TYPES if is_subscribed(self.events, name)]


class Backlog(NamedTuple):
    """Whether an enabled webhook has messages waiting, and when it may be tried again."""

    id: str
    is_behind: bool
    retry_at: float


def _decode(row: Row[Any]) -> StoredWebhook:
    progress = Progress(**{field.name: getattr(row, field.name) for field in fields(Progress)})
    return StoredWebhook(row.id, row.events.split(), row.created_at, progress)


def _prune(connection: Connection) -> None:
    """Delete the messages that every webhook is done with."""
    slowest = select(func.min(webhooks.c.position)).where(IS_ENABLED).scalar_subquery()
    newest = select(feed_head.c.position).scalar_subquery()
    connection.execute(delete(messages).where(messages.c.position <= func.coalesce(slowest, newest)))


class WebhookStore:
    def __init__(self, rt: Storage) -> None:
        self._database = rt.database
        self._rows = rt.queries.rows
        self._vault = rt.secret_store.vault
        self._changes = rt.journal.changes

    async def add(self, webhook_id: str, events: Sequence[str], destination: Destination) -> StoredWebhook:
        """Store a webhook, which is sent what happens from now on."""
        seal = await self._vault.stage(WEBHOOKS, webhook_id, msgspec.json.encode(destination))

        def job(connection: Connection) -> StoredWebhook:
            if seal:
                seal(connection)
            progress = Progress(connection.execute(select(feed_head.c.position)).scalar_one())
            row = {"id": webhook_id, "events": " ".join(events), "created_at": time.time(), "lease_until": 0}
            return _decode(
                connection.execute(insert(webhooks).returning(webhooks), row | asdict(progress)).one()
            )

        added = await self._database.write(job)
        self._changes.poke(WEBHOOKS)
        return added

    async def remove(self, webhook_id: str) -> bool:
        """Delete a webhook, with its secret and what only it was waiting for. False if there is none."""

        def job(connection: Connection) -> bool:
            found = connection.execute(delete(webhooks).where(webhooks.c.id == webhook_id)).rowcount
            _prune(connection)
            return bool(found)

        if "\0" in webhook_id or not await self._database.write(job):
            return False
        self._changes.poke(WEBHOOKS)
        await self._vault.discard(WEBHOOKS, webhook_id)
        return True

    async def list_all(self) -> list[StoredWebhook]:
        return list(map(_decode, await self._rows(select(webhooks).order_by(webhooks.c.id))))

    async def load_destination(self, webhook_id: str) -> Destination | None:
        sealed = await self._vault.get(WEBHOOKS, webhook_id)
        return None if sealed is None else msgspec.json.decode(sealed, type=Destination)

    async def list_backlogs(self) -> list[Backlog]:
        rows = await self._rows(select(webhooks.c.id, _IS_BEHIND, webhooks.c.retry_at).where(IS_ENABLED))
        return [Backlog(*row) for row in rows]

    async def count_pending(self, webhook: StoredWebhook) -> int:
        query = select(func.count()).where(*_select_pending(webhook))
        return int((await self._rows(query))[0][0])

    async def read_pending(self, webhook: StoredWebhook, limit: int) -> tuple[list[Message], int]:
        """Return the webhook's next messages, and the position that it has reached once they are sent."""
        newest = (await self._rows(select(func.max(messages.c.position))))[0][0] or 0
        query = select(*messages.c["position", "id", "body"]).order_by(messages.c.position).limit(limit)
        rows = await self._rows(query.where(*_select_pending(webhook), messages.c.position <= newest))
        reached = rows[-1].position if len(rows) == limit else max(newest, webhook.progress.position)
        return [Message(*row) for row in rows], reached

    async def skip_older(self, webhook: StoredWebhook, oldest_kept: float) -> int:
        """Move the webhook's progress past what was queued before a time. Returns how many it has missed."""
        query = select(func.count(), func.max(messages.c.position))
        rows = await self._rows(query.where(*_select_pending(webhook), messages.c.time < oldest_kept))
        count, last = rows[0]
        if count:
            webhook.progress.position = last
            webhook.progress.dropped += count
        return int(count)

    async def lease(self, webhook_id: str, holder: str, seconds: float) -> StoredWebhook | None:
        """Take a webhook whose next attempt is due, unless another server has it."""
        now = time.time()
        takeable = (webhooks.c.id == webhook_id, IS_ENABLED, webhooks.c.retry_at <= now)
        conditions = (*takeable, is_free_for(holder, webhooks, now))
        if not await self._rows(select(webhooks.c.id).where(*conditions)):
            return None
        take = update(webhooks).where(*conditions).values(holder=holder, lease_until=now + seconds)
        row = await self._database.write(
            lambda connection: connection.execute(take.returning(webhooks)).first()
        )
        return None if row is None else _decode(row)

    async def save(self, webhook: StoredWebhook, holder: str, seconds: float) -> bool:
        """Store its progress, and hold it for so many more seconds. False if it is no longer the holder's."""
        lease = {"holder": holder if seconds else None, "lease_until": time.time() + seconds}
        mine = update(webhooks).where(webhooks.c.id == webhook.id, webhooks.c.holder == holder)
        statement = mine.values(asdict(webhook.progress) | lease)

        def job(connection: Connection) -> bool:
            saved = connection.execute(statement).rowcount
            _prune(connection)
            return bool(saved)

        return await self._database.write(job)


def _select_pending(webhook: StoredWebhook) -> tuple[Any, ...]:
    return messages.c.position > webhook.progress.position, messages.c.type.in_(webhook.types)
