"""Finds sessions, turns and feed entries."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Row, Select, bindparam, exists, func, or_, select

from turnkeeper.api.auth import SERVER, Caller
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import Source, Turn
from turnkeeper.journal.state import State
from turnkeeper.store.commits import decode_state, session_not_found
from turnkeeper.store.database import Database
from turnkeeper.store.projections import LOAD_TURN, decode_turn
from turnkeeper.store.search import match_name, match_words
from turnkeeper.store.tables import feed, feed_head, labels, sessions, tasks, turns


@dataclass(frozen=True)
class StoredSession:
    id: str
    name: str | None
    owner: str | None
    workspace: str
    # With its secrets removed; the vault has them whole.
    options: Options
    state: State
    created_at: float
    updated_at: float
    source: Source | None = None
    worker: str | None = None


SESSIONS = select(
    *sessions.c["id", "name", "owner", "workspace", "options", "state", "created_at", "updated_at"],
    *sessions.c["source", "worker"],
)
_BY_REF = SESSIONS.where(or_(sessions.c.id == bindparam("ref"), sessions.c.name == bindparam("ref")))
_decode_options = msgspec.json.Decoder(Options).decode


def decode_session(row: Row[*tuple[Any, ...]], data_folder: Path = Path()) -> StoredSession:
    id, name, owner, workspace, options, state, created_at, updated_at, source, worker = row
    return StoredSession(
        id,
        name,
        owner,
        str(data_folder / workspace) if source else workspace,
        _decode_options(options),
        decode_state(state),
        created_at,
        updated_at,
        source and msgspec.json.decode(source, type=Source),
        worker,
    )


def _build_filters(owner: str | None, search: str) -> list[ColumnElement[bool]]:
    words = match_words(search)
    return [*words, sessions.c.owner == owner] if owner else words


def _build_inbox_filters(owner: str | None) -> list[ColumnElement[bool]]:
    """A task deals with the failures of its own sessions, so those count only while they ask something."""
    of_task = exists().where(labels.c.session_id == sessions.c.id, labels.c.key == "task")
    is_for_person = or_(sessions.c.state_name == "waiting", ~of_task)
    return [sessions.c.needs_person == 1, is_for_person, *_build_filters(owner, "")]


class Queries:
    def __init__(self, database: Database, data_folder: Path = Path(), worker: str | None = None) -> None:
        self.database = database
        self._data_folder = data_folder
        self._worker = worker

    async def session(self, ref: str, caller: Caller = SERVER) -> StoredSession:
        """Find a session by id or name, among those that the caller sees.

        Its own name outranks another owner's.
        """
        rows = [] if "\0" in ref else await self.rows(_BY_REF, ref=ref)
        rows = [row for row in rows if row.owner == caller.name] or (rows if caller.admin else [])
        if not rows:
            raise session_not_found(ref)
        if len(rows) > 1:
            owned = ", ".join(f"{row.id} ({row.owner or 'the server token'})" for row in rows[:10])
            raise TurnkeeperError.of("invalid_request", f"Several sessions are named {ref!r}: {owned}.")
        return decode_session(rows[0], self._data_folder)

    async def sessions(
        self,
        *,
        limit: int | None = None,
        before: str | None = None,
        state: str | None = None,
        metadata: Mapping[str, str] = {},
        owner: str | None = None,
    ) -> list[StoredSession]:
        """List sessions, newest first."""
        query = SESSIONS.order_by(sessions.c.id.desc()).limit(limit)
        if before:
            query = query.where(sessions.c.id < before)
        if state:
            query = query.where(sessions.c.state_name == state)
        if owner:
            query = query.where(sessions.c.owner == owner)
        for key, value in metadata.items():
            labelled = select(labels.c.session_id).where(labels.c.key == key, labels.c.value == value)
            query = query.where(sessions.c.id.in_(labelled))
        return await self._found(query)

    async def needing_host(self) -> list[StoredSession]:
        """List the sessions that need a host, of those that this machine may host."""
        return await self._found(
            SESSIONS.where(sessions.c.needs_host == 1, sessions.c.worker == self._worker)
        )

    async def search(
        self,
        owner: str | None,
        words: str,
        states: Sequence[str],
        *,
        by_activity: bool,
        skip: int,
        limit: int,
    ) -> list[StoredSession]:
        """Find the sessions that have every word, but not as their name: newest, or last active, first."""
        query = SESSIONS.where(*_build_filters(owner, words))
        if words:
            query = query.where(~match_name(words))
        if by_activity:
            # The empty string keeps the planner off the index by state, which would need a sort.
            query = query.where((sessions.c.state_name + "").in_(states)).order_by(
                sessions.c.updated_at.desc()
            )
        else:
            query = query.where(sessions.c.state_name.in_(states))
        rows = await self.rows(query.order_by(sessions.c.id.desc()).offset(skip).limit(limit))
        return [decode_session(row) for row in rows]

    async def search_exact(self, owner: str | None, name: str) -> list[StoredSession]:
        """Find the sessions of this name, in any case."""
        query = SESSIONS.where(*_build_filters(owner, ""), match_name(name))
        return await self._found(query.order_by(sessions.c.id.desc()))

    async def needing_person(self, owner: str | None, limit: int) -> list[StoredSession]:
        """List the sessions of the inbox: those that ask something, and then the latest."""
        order = (sessions.c.state_name != "waiting", sessions.c.updated_at.desc())
        return await self._found(SESSIONS.where(*_build_inbox_filters(owner)).order_by(*order).limit(limit))

    async def leased_states(self) -> list[State]:
        """Load the states of the sessions that may have a lease."""
        rows = await self.rows(select(sessions.c.state).where(sessions.c.leased == 1))
        return [decode_state(row.state) for row in rows]

    async def count_by_state(self, owner: str | None = None, words: str = "") -> dict[str, int]:
        query = select(sessions.c.state_name, func.count()).where(*_build_filters(owner, words))
        return {row[0]: row[1] for row in await self.rows(query.group_by(sessions.c.state_name))}

    async def count_waiting(self, owner: str | None) -> int:
        """Count the sessions and the tasks that wait for a person."""
        of_sessions = select(func.count()).select_from(sessions).where(*_build_inbox_filters(owner))
        of_tasks = select(func.count()).where(tasks.c.needs_review == 1)
        if owner:
            of_tasks = of_tasks.where(tasks.c.owner == owner)
        return int(
            (await self.rows(select(of_sessions.scalar_subquery() + of_tasks.scalar_subquery())))[0][0]
        )

    async def turns_by_id(self, session_id: str, ids: Iterable[str | None]) -> dict[str, Turn]:
        if not (wanted := set(ids)):
            return {}
        found = await self._turns_where(turns.c.session_id == session_id, turns.c.id.in_(wanted))
        return {turn.id: turn for turn in found}

    async def turns_by_session(self, numbers: Mapping[str, int]) -> dict[str, Turn]:
        """Load one turn of each session, given its number."""
        wanted = [(turns.c.session_id == id) & (turns.c.number == number) for id, number in numbers.items()]
        return {turn.session_id: turn for turn in await self._turns_where(or_(*wanted))} if wanted else {}

    async def turn(self, session_id: str, turn_id: str) -> Turn:
        rows = [] if "\0" in turn_id else await self.rows(LOAD_TURN, session=session_id, key=turn_id)
        if not rows:
            raise TurnkeeperError.of("turn_not_found", f"The session has no turn {turn_id!r}.")
        return decode_turn(rows[0].turn)

    async def turn_id(self, session_id: str, ref: str) -> str:
        """Return the id of a turn that is given by id or number."""
        if not re.fullmatch("[0-9]{1,9}", ref):
            return ref
        found = await self.turns(session_id, limit=1, before=int(ref) + 1)
        return found[0].id if found and found[0].number == int(ref) else ref

    async def turns(
        self, session_id: str, *, limit: int | None = None, before: int | None = None
    ) -> list[Turn]:
        """List a session's turns, newest first."""
        query = select(turns.c.turn).where(turns.c.session_id == session_id)
        if before is not None:
            query = query.where(turns.c.number < before)
        return [
            decode_turn(row.turn)
            for row in await self.rows(query.order_by(turns.c.number.desc()).limit(limit))
        ]

    async def feed(self, after: int, limit: int, owner: str | None = None) -> list[tuple[int, bytes]]:
        query = select(feed.c.position, feed.c.event).where(feed.c.position > after)
        if owner:
            query = query.join(sessions).where(sessions.c.owner == owner)
        return [
            (position, event)
            for position, event in await self.rows(query.order_by(feed.c.position).limit(limit))
        ]

    async def feed_position(self) -> int:
        return int((await self.rows(select(feed_head.c.position)))[0].position)

    async def rows(self, query: Select[*tuple[Any, ...]], **parameters: Any) -> list[Row[*tuple[Any, ...]]]:
        return await self.database.read(lambda connection: list(connection.execute(query, parameters)))

    async def _found(self, query: Select[*tuple[Any, ...]]) -> list[StoredSession]:
        return [decode_session(row, self._data_folder) for row in await self.rows(query)]

    async def _turns_where(self, *conditions: ColumnElement[bool]) -> list[Turn]:
        return [decode_turn(row.turn) for row in await self.rows(select(turns.c.turn).where(*conditions))]
