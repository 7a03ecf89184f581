"""Lists sessions in the order in which they need a person, after any with the very name searched for."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from turnkeeper.api.sessions import Session, SessionState, Turn
from turnkeeper.journal.state import State
from turnkeeper.runtime.context import Storage
from turnkeeper.server.console.paging import PAGE_SIZE, clamp_page
from turnkeeper.sessions.views import to_api_session
from turnkeeper.store.queries import StoredSession

_TIERS: list[tuple[SessionState, ...]] = [("waiting",), ("running",), ("idle", "asleep", "closed")]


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


async def read_overview(
    rt: Storage, owner: str | None, *, search: str, state: SessionState | None, page: int
) -> Overview:
    counts = await rt.queries.count_by_state(owner, search)
    total = counts.get(state, 0) if state else sum(counts.values())
    page = clamp_page(page, total)

    named = await rt.queries.search_exact(owner, search) if search else []
    exact = [one for one in named if state in (None, one.state.name)]
    skip = (page - 1) * PAGE_SIZE
    # By id: a session that changes state between two of these queries is in both.
    found = {one.id: one for one in exact[skip : skip + PAGE_SIZE]}
    skip = max(skip - len(exact), 0)
    others = Counter(counts) - Counter(one.state.name for one in exact)
    for states in _TIERS:
        wanted = [name for name in states if state in (None, name)]
        size = sum(others[name] for name in wanted)
        if skip < size and len(found) < PAGE_SIZE:
            # Busy sessions are not sorted by activity, or their rows would jump.
            listed = await rt.queries.search(
                owner, search, wanted, by_activity="idle" in states, skip=skip, limit=PAGE_SIZE - len(found)
            )
            found |= {one.id: one for one in listed}
        skip = max(skip - size, 0)
    return Overview(await read_rows(rt, found.values()), counts, total, page)


async def read_rows(rt: Storage, found: Collection[StoredSession]) -> list[Row]:
    numbers = {one.id: _choose_turn_to_show(one.state) for one in found if one.state.turns}
    latest = await rt.queries.turns_by_session(numbers)
    return [Row(to_api_session(one), latest.get(one.id)) for one in found]


def _choose_turn_to_show(state: State) -> int:
    if state.turn:
        return state.turn.queued.number
    return min((turn.number - 1 for turn in state.queue if turn.held), default=state.turns)
