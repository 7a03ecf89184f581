"""`events = reduce(journal)`, for live turns, recovery, replay, import and evaluation alike.

The same records at the same times give the same events, however they are batched and wherever
the state was saved and loaded. A record that cannot be read, or that no longer applies (a turn
ended twice, say), gives no event.
"""

from collections.abc import Iterable

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.api.events import Event
from turnkeeper.journal.codex.calls import on_codex_call, on_reply, on_sent
from turnkeeper.journal.codex.frames import decode_frame
from turnkeeper.journal.codex.notifications import on_notification
from turnkeeper.journal.records import RECEIVED, SENT, Record, decode_decision
from turnkeeper.journal.reducer.decisions import on_decision
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import State

# Stored beside the events. Raise it when the same records would give other events.
REDUCER_VERSION = 1


def reduce(state: State, records: Iterable[Record], now: float) -> list[Event]:
    """Advance `state`, in place, over records that were journaled at `now`."""
    reduction = Reduction(state, now)
    for record in records:
        reduce_one(reduction, record)
    return reduction.events


def reduce_one(reduction: Reduction, record: Record) -> bool:
    """False if the record cannot be read."""
    reduction.state.records += 1
    mark, body = record[:1], record[1:]
    try:
        if mark == RECEIVED:
            frame = decode_frame(body)
            if frame.method is None:
                on_reply(reduction, frame)
            elif frame.id is None:
                on_notification(reduction, frame.method, frame.params)
            else:
                on_codex_call(reduction, frame.id, frame.method, frame.params)
        elif mark == SENT:
            on_sent(reduction, decode_frame(body))
        else:
            on_decision(reduction, decode_decision(body))
    except UNREADABLE:
        return False
    return True
