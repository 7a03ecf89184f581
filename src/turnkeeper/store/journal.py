"""Each session's journal. Any process may append to it; the session's row lock puts them in order."""

from bisect import bisect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import msgspec
import zstandard
from sqlalchemy import ColumnElement, Connection, Select, bindparam, delete, func, insert, select, update

from turnkeeper import clock
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import Event, decode_events
from turnkeeper.api.sessions import Source
from turnkeeper.journal.decisions import Decision
from turnkeeper.journal.records import Past, Record, to_record
from turnkeeper.journal.state import State
from turnkeeper.store import quotas
from turnkeeper.store.commits import (
    Commit,
    Decide,
    Fenced,
    SpoolCursor,
    commit,
    decode_state,
    lock_state,
    read_state,
)
from turnkeeper.store.database import Database, Job
from turnkeeper.store.idempotency import IdempotencyKey, remember
from turnkeeper.store.prepared import Prepared
from turnkeeper.store.search import fold_names
from turnkeeper.store.tables import batches, sessions
from turnkeeper.store.watch import JournalWatchers

BATCHES_PER_READ = 64
# Compressed. A reader that stalls holds on to what it last read.
BYTES_PER_READ = 64 << 10

# A stream asks for a large batch again for each piece that it sends.
_decompress_shared = lru_cache(maxsize=4)(zstandard.decompress)


@dataclass(frozen=True)
class Batch:
    first_record: int
    last_record: int
    first_seq: int | None
    last_seq: int | None
    time: float
    reducer_version: int
    packed_records: bytes
    packed_events: bytes | None

    def records(self) -> list[Record]:
        return zstandard.decompress(self.packed_records).split(b"\n")

    def event_lines(self) -> bytes:
        return _decompress_shared(self.packed_events) if self.packed_events else b""

    def events(self) -> list[Event]:
        return decode_events(self.event_lines())


_BATCHES = select(
    *batches.c["first_record", "last_record", "first_seq", "last_seq", "time", "reducer_version"],
    *batches.c["records", "events"],
)
_PACKED_SIZE = func.length(batches.c.records) + func.coalesce(func.length(batches.c.events), 0)
_CLAIM = (
    update(sessions)
    .where(sessions.c.id == bindparam("key"), sessions.c.worker.is_not_distinct_from(bindparam("ours")))
    .values(epoch=sessions.c.epoch + 1)
    .returning(*sessions.c["state", "spool_offset", "spool_held_from", "epoch"])
)
_ADD_SESSION = Prepared(insert(sessions))


@dataclass(frozen=True)
class Claim:
    """What a host starts from."""

    state: State
    cursor: SpoolCursor
    epoch: int


def _select_batches(session_id: str, column: ColumnElement[int], after: int) -> Select[*tuple[Any, ...]]:
    return _BATCHES.where(batches.c.session_id == session_id, column > after).order_by(column)


def _read_page(query: Select[*tuple[Any, ...]], connection: Connection) -> tuple[list[Batch], bool]:
    """Return the first few batches of a query, and whether there may be more."""
    sizes = connection.scalars(query.with_only_columns(_PACKED_SIZE).limit(BATCHES_PER_READ)).all()
    if not sizes:
        return [], False
    count = max(bisect(list(accumulate(sizes)), BYTES_PER_READ), 1)
    page = [Batch(*row) for row in connection.execute(query.limit(count))]
    return page, count < len(sizes) or count == BATCHES_PER_READ


def require_name_and_quota(connection: Connection, name: str | None, owner: str | None) -> None:
    """Refuse a new session whose name is taken, or whose owner may have no more."""
    namesake = select(sessions.c.id).where(sessions.c.name == name, sessions.c.owner == owner)
    if name and connection.scalar(namesake):
        raise TurnkeeperError.of("session_exists", f"There is already a session {name!r}.")
    if owner:
        quotas.require_room(connection, owner)


class Journal:
    def __init__(self, database: Database, worker: str | None = None) -> None:
        self.database = database
        self._worker = worker
        self.changes = JournalWatchers()
        self._commit_jobs: tuple[Callable[[Connection, Commit], None], ...] = ()

    @contextmanager
    def extend_commits(self, job: Callable[[Connection, Commit], None]) -> Iterator[None]:
        """Run `job` inside the transaction of each append, on its thread, until the block ends."""
        self._commit_jobs += (job,)
        try:
            yield
        finally:
            self._commit_jobs = tuple(other for other in self._commit_jobs if other is not job)

    async def create(
        self,
        session_id: str,
        records: Sequence[Record],
        *,
        name: str | None,
        workspace: str,
        source: Source | None = None,
        owner: str | None = None,
        once: IdempotencyKey | None = None,
        past: Past = tuple,
        also: Job[None] | None = None,
    ) -> Commit:
        def job(connection: Connection) -> Commit:
            state = State(session_id, clock=clock.read_setting())
            now = clock.now(state.clock)
            if once:
                once.refuse_repeat(connection)
            require_name_and_quota(connection, name, owner)
            row = {
                **dict.fromkeys(("needs_host", "records", "spool_offset", "spool_held_from", "epoch"), 0),
                "id": session_id,
                "name": name,
                "owner": owner,
                "workspace": workspace,
                "search_names": fold_names(
                    name, session_id, owner, source.repository if source else workspace
                ),
                "source": msgspec.json.encode(source) if source else None,
                "options": b"{}",
                "state": msgspec.json.encode(state),
                "state_name": state.name,
                "created_at": now,
                "updated_at": now,
            }
            _ADD_SESSION.run(connection, **row)
            if once:
                remember(connection, once, session_id, None)
            if also:
                also(connection)
            for then, earlier in past():
                commit(connection, state, earlier, then, news=False)
            return commit(connection, state, records, now)

        return self._publish(await self.database.write(job))

    async def read_name(self, session_id: str) -> str | None:
        query = select(sessions.c.name).where(sessions.c.id == session_id)
        name: str | None = await self.database.read(lambda connection: connection.scalar(query))
        return name

    async def append(
        self,
        session_id: str,
        decide: Decide,
        *,
        cursor: SpoolCursor | None = None,
        epoch: int | None = None,
        once: IdempotencyKey | None = None,
        past: Past = tuple,
        also: Job[None] | None = None,
    ) -> Commit:
        """Commit the records that `decide` returns for the session's state.

        `past`, history from elsewhere, goes in first. `also` runs in the same transaction.
        """

        def job(connection: Connection) -> Commit:
            state = lock_state(connection, session_id, epoch)
            if once:
                once.refuse_repeat(connection)
            if also:
                also(connection)
            records = decide(state)
            for then, earlier in past():
                commit(connection, state, earlier, then, news=False)
            done = commit(connection, state, records, clock.now(state.clock), cursor)
            if once:
                remember(connection, once, session_id, done.events[-1].turn_id if done.events else None)
            for extension in self._commit_jobs:
                extension(connection, done)
            return done

        return self._publish(await self.database.write(job))

    async def record(self, session_id: str, *decisions: Decision) -> Commit:
        return await self.append(session_id, lambda _: list(map(to_record, decisions)))

    async def claim(self, session_id: str) -> Claim:
        """Become the session's only host, unless it has been placed on another worker."""
        ours = {"key": session_id, "ours": self._worker}
        row = await self.database.write(lambda connection: connection.execute(_CLAIM, ours).first())
        if row is None:
            await self.state(session_id)
            raise Fenced(session_id)
        return Claim(decode_state(row.state), SpoolCursor(row.spool_offset, row.spool_held_from), row.epoch)

    async def state(self, session_id: str, epoch: int | None = None) -> State:
        return await self.database.read(lambda connection: read_state(connection, session_id, epoch))

    async def remove(self, session_id: str, guard: Job[None] = lambda _: None) -> None:
        """Delete a journal. `guard` runs under the session's lock, and raises to refuse."""

        def job(connection: Connection) -> None:
            connection.execute(select(sessions.c.id).where(sessions.c.id == session_id).with_for_update())
            guard(connection)
            connection.execute(delete(sessions).where(sessions.c.id == session_id))

        await self.database.write(job)
        self.changes.poke(session_id)

    def batches(self, session_id: str, after_record: int = 0) -> AsyncIterator[Batch]:
        """Yield batches, from the one that holds the record after `after_record`."""
        return self._scan(session_id, batches.c.last_record, after_record)

    def event_batches(self, session_id: str, after_seq: int = 0) -> AsyncIterator[Batch]:
        """Yield the batches that have events, from the one that holds the event after `after_seq`."""
        return self._scan(session_id, batches.c.last_seq, after_seq)

    async def events(self, session_id: str, after_seq: int = 0) -> AsyncIterator[Event]:
        async for batch in self.event_batches(session_id, after_seq):
            for event in batch.events():
                if event.seq > after_seq:
                    yield event

    async def record_at(self, session_id: str, number: int) -> Record:
        query = _select_batches(session_id, batches.c.last_record, number - 1).limit(1)
        batch = await self.database.read(lambda connection: Batch(*connection.execute(query).one()))
        return batch.records()[number - batch.first_record]

    async def _scan(self, session_id: str, column: ColumnElement[int], after: int) -> AsyncIterator[Batch]:
        while True:
            page, more = await self.database.read(
                partial(_read_page, _select_batches(session_id, column, after))
            )
            for batch in page:
                yield batch
            if not (page and more):
                return
            after = getattr(page[-1], str(column.key))

    def _publish(self, done: Commit) -> Commit:
        self.changes.publish(done)
        return done
