"""Lists sessions in the order in which they need a person."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, func, or_, select

from turnkeeper.api.sessions import Session, SessionState, Turn
from turnkeeper.journal.state import State
from turnkeeper.runtime.context import Storage
from turnkeeper.sessions.views import to_api_session
from turnkeeper.store.projections import decode_turn
from turnkeeper.store.queries import SESSIONS, StoredSession, decode_session
from turnkeeper.store.tables import sessions, turns

PAGE_SIZE = 50

# Each is read through an index. Busy sessions are not sorted by activity, or their rows would jump.
_TIERS: list[tuple[tuple[SessionState, ...], tuple[ColumnElement[Any], ...]]] = [
    (("waiting",), (sessions.c.id.desc(),)),
    (("running",), (sessions.c.id.desc(),)),
    (("idle", "asleep", "closed"), (sessions.c.updated_at.desc(), sessions.c.id.desc())),
]


@dataclass(frozen=True)
class Row:
    session: Session
    # The running turn, or the one that others are held behind, or else the last.
    turn: Turn | None


@dataclass(frozen=True)
class Overview:
    rows: list[Row]
    # Of the sessions that match the search, by state.
    counts: dict[str, int]
    total: int
    page: int
    page_size: int = PAGE_SIZE


def _build_filters(owner: str | None, search: str) -> list[ColumnElement[bool]]:
    columns = sessions.c["name", "id", "workspace"]
    words = [or_(*(column.icontains(word, autoescape=True) for column in columns)) for word in search.split()]
    return [*words, sessions.c.owner == owner] if owner else words


async def count_waiting(rt: Storage, owner: str | None) -> int:
    query = select(func.count()).where(sessions.c.state_name == "waiting", *_build_filters(owner, ""))
    return int((await rt.queries.rows(query))[0][0])


async def read_overview(
    rt: Storage, owner: str | None, *, search: str, state: SessionState | None, page: int
) -> Overview:
    matching = _build_filters(owner, search)
    by_state = select(sessions.c.state_name, func.count()).where(*matching).group_by(sessions.c.state_name)
    counts: dict[str, int] = {row[0]: row[1] for row in await rt.queries.rows(by_state)}
    total = counts.get(state, 0) if state else sum(counts.values())
    page = max(min(page, -(-total // PAGE_SIZE)), 1)

    skip = (page - 1) * PAGE_SIZE
    # By id: a session that changes state between two of these queries is in both.
    found: dict[str, StoredSession] = {}
    for states, order in _TIERS:
        wanted = [name for name in states if state in (None, name)]
        size = sum(counts.get(name, 0) for name in wanted)
        if skip < size and len(found) < PAGE_SIZE:
            # The empty string keeps the planner off the index by state, which would need a sort.
            name = sessions.c.state_name if len(states) == 1 else sessions.c.state_name + ""
            query = SESSIONS.where(name.in_(wanted), *matching).order_by(*order)
            rows = await rt.queries.rows(query.offset(skip).limit(PAGE_SIZE - len(found)))
            found |= {row.id: decode_session(row) for row in rows}
        skip = max(skip - size, 0)
    latest = await _load_latest_turns(rt, list(found.values()))
    return Overview(
        [Row(to_api_session(one), latest.get(one.id)) for one in found.values()], counts, total, page
    )


def _choose_turn_to_show(state: State) -> int:
    if state.turn:
        return state.turn.queued.number
    return min((turn.number - 1 for turn in state.queue if turn.held), default=state.turns)


async def _load_latest_turns(rt: Storage, listed: list[StoredSession]) -> dict[str, Turn]:
    wanted = [
        (turns.c.session_id == one.id) & (turns.c.number == _choose_turn_to_show(one.state))
        for one in listed
        if one.state.turns
    ]
    rows = await rt.queries.rows(select(turns.c.turn).where(or_(*wanted))) if wanted else []
    return {turn.session_id: turn for turn in (decode_turn(row.turn) for row in rows)}
