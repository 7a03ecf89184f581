"""The outbox: for each session, how much of its journal a Kafka broker has acknowledged."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import BigInteger, Column, Connection, Double, Table, Text, func, insert, select, update

from turnkeeper.store.database import Database
from turnkeeper.store.holders import is_free_for
from turnkeeper.store.tables import batches, metadata, required, session_key, sessions

outbox = Table(
    "outbox",
    metadata,
    session_key(),
    # The number of the last record that was delivered, with its events. It ends a batch.
    required("published", BigInteger),
    Column("holder", Text),
    # Once it has passed, also when the session was last served.
    required("lease_until", Double),
)

_PUBLISHED = func.coalesce(outbox.c.published, 0)
_ALL = sessions.outerjoin(outbox)
_BEHIND = sessions.c.records > _PUBLISHED


@dataclass(frozen=True)
class Lag:
    records: int
    sessions: int
    # When the oldest unpublished record was journaled.
    since: float | None


def count_unpublished(connection: Connection, session_id: str, *, publishing: bool) -> int:
    """Count the session's records that Kafka does not have.

    With publishing off, only a session that was once being published has anything to wait for.
    """
    source = _ALL if publishing else sessions.join(outbox)
    query = select(sessions.c.records - _PUBLISHED).select_from(source).where(sessions.c.id == session_id)
    return connection.scalar(query) or 0


class Outbox:
    """Tracks and leases each session's position in publishing to Kafka."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def lag(self) -> Lag:
        oldest = (
            select(batches.c.time)
            .where(batches.c.session_id == sessions.c.id, batches.c.last_record > _PUBLISHED)
            .order_by(batches.c.last_record)
            .limit(1)
            .correlate(sessions, outbox)
            .scalar_subquery()
        )
        totals = select(func.sum(sessions.c.records - _PUBLISHED), func.count(), func.min(oldest))
        query = totals.select_from(_ALL).where(_BEHIND)
        records, count, since = await self._database.read(lambda connection: connection.execute(query).one())
        return Lag(int(records or 0), count, since)

    async def lease(
        self, holder: str, seconds: float, limit: int, among: Collection[str] | None = None
    ) -> dict[str, int]:
        """Take sessions that are behind and that no one else holds, longest unserved first: their cursors."""
        now = time.time()
        free = is_free_for(holder, outbox, now)
        query = select(sessions.c.id).select_from(_ALL).where(_BEHIND, free)
        if among is not None:
            query = query.where(sessions.c.id.in_(among))
        query = query.order_by(func.coalesce(outbox.c.lease_until, 0)).limit(limit)
        wanted = await self._database.read(lambda connection: sorted(connection.scalars(query)))

        def job(connection: Connection) -> dict[str, int]:
            known = set(
                connection.scalars(select(outbox.c.session_id).where(outbox.c.session_id.in_(wanted)))
            )
            for session_id in (each for each in wanted if each not in known):
                _add_row(connection, session_id)
            take = update(outbox).where(free).values(holder=holder, lease_until=now + seconds)
            # One by one and in order, so that two publishers cannot deadlock.
            taken = (take.where(outbox.c.session_id == each).returning(outbox.c.published) for each in wanted)
            cursors = zip(wanted, map(connection.scalar, taken), strict=True)
            return {session_id: cursor for session_id, cursor in cursors if cursor is not None}

        return await self._database.write(job) if wanted else {}

    async def release(self, holder: str, cursors: Mapping[str, int]) -> None:
        """Save the cursors. One whose lease has passed to another publisher is left to that one."""

        def job(connection: Connection) -> None:
            for session_id, published in sorted(cursors.items()):
                mine = update(outbox).where(outbox.c.session_id == session_id, outbox.c.holder == holder)
                connection.execute(mine.values(published=published, holder=None, lease_until=time.time()))

        await self._database.write(job)


def _add_row(connection: Connection, session_id: str) -> None:
    # The session's lock keeps out its removal, and another publisher that would add the same row.
    exists = connection.scalar(select(sessions.c.id).where(sessions.c.id == session_id).with_for_update())
    if exists and not connection.scalar(select(outbox.c.session_id).where(outbox.c.session_id == session_id)):
        connection.execute(insert(outbox), {"session_id": session_id, "published": 0, "lease_until": 0})
