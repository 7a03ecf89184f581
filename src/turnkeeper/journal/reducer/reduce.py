"""`events = reduce(journal)`, for live turns, recovery, replay, import and evaluation alike.

The same records at the same times give the same events, however they are batched and wherever
the state was saved and loaded. A record that cannot be read, or that no longer applies (a turn
ended twice, say), gives no event.
"""

from collections.abc import Iterable
from typing import Protocol

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.api.events import Event
from turnkeeper.journal.acp import dialect as acp
from turnkeeper.journal.codex import dialect as codex
from turnkeeper.journal.records import RECEIVED, SENT, Record, decode_decision
from turnkeeper.journal.reducer.decisions import on_decision
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import State

# Stored beside the events. Raise it when the same records would give other events.
REDUCER_VERSION = 2


class Dialect(Protocol):
    """Reads one agent program's frames. It raises one of `UNREADABLE` for a line that is not a frame."""

    def on_received(self, reduction: Reduction, line: bytes) -> None: ...

    def on_sent(self, reduction: Reduction, line: bytes) -> None: ...


def reduce(state: State, records: Iterable[Record], now: float) -> list[Event]:
    """Advance `state`, in place, over records that were journaled at `now`."""
    reduction = Reduction(state, now)
    for record in records:
        reduce_one(reduction, record)
    return reduction.events


def reduce_one(reduction: Reduction, record: Record) -> bool:
    """Apply one record. Return False if it cannot be read."""
    reduction.state.records += 1
    mark = record[:1]
    body = record[1:]
    dialect: Dialect = acp if reduction.state.agent.acp else codex
    try:
        if mark == RECEIVED:
            dialect.on_received(reduction, body)
        elif mark == SENT:
            dialect.on_sent(reduction, body)
        else:
            on_decision(reduction, decode_decision(body))
    except UNREADABLE:
        return False
    return True
