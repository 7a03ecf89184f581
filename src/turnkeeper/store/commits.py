"""One commit to a session's journal, inside a transaction: records, events, state and spool offset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import zstandard
from sqlalchemy import Connection, bindparam, insert, select, update

from turnkeeper import clock
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import Event, encode_events, is_in_feed
from turnkeeper.journal.records import Record
from turnkeeper.journal.reducer.reduce import REDUCER_VERSION, reduce
from turnkeeper.journal.state import State
from turnkeeper.store import projections, quotas, usage
from turnkeeper.store.prepared import Prepared
from turnkeeper.store.tables import batches, sessions

# Looks at the state under the session's lock. It returns the records to add, or raises to refuse.
Decide = Callable[[State], Sequence[Record]]

_decode_state = msgspec.json.Decoder(State).decode


def decode_state(stored: bytes) -> State:
    """Decode a state, with its times as this machine's clock now tells them."""
    state = _decode_state(stored)
    setting = clock.read_setting()
    if step := clock.measure_step(state.clock, setting):
        state.shift_times(step)
    state.clock = setting
    return state


class Fenced(Exception):
    """Another host has taken the session over."""


@dataclass(frozen=True)
class SpoolCursor:
    offset: int = 0
    # Where the text that redaction still holds back begins; equal to `offset` if there is none.
    held_from: int = 0


@dataclass(frozen=True)
class Commit:
    state: State
    events: list[Event]
    # The events as JSON Lines, encoded once for the store and for every reader.
    lines: bytes
    last_record: Record
    # Those that the feed carries.
    notable: list[Event]


_STATE = select(sessions.c.state, sessions.c.epoch).where(sessions.c.id == bindparam("key"))
_READ = Prepared(_STATE)
_LOCK = Prepared(_STATE.with_for_update())
_SAVE = Prepared(update(sessions).where(sessions.c.id == bindparam("key")))
_ADD_BATCH = Prepared(insert(batches))


def _compress(data: bytes) -> bytes:
    return zstandard.compress(data, level=1)


def session_not_found(ref: str) -> TurnkeeperError:
    return TurnkeeperError.of("session_not_found", f"There is no session {ref!r}.")


def lock_state(connection: Connection, session_id: str, epoch: int | None = None) -> State:
    return read_state(connection, session_id, epoch, lock=True)


def read_state(connection: Connection, session_id: str, epoch: int | None, *, lock: bool = False) -> State:
    row = (_LOCK if lock else _READ).run(connection, key=session_id)
    if row is None:
        raise session_not_found(session_id)
    state, current = row
    if epoch is not None and epoch != current:
        raise Fenced(session_id)
    return decode_state(state)


def _listing(state: State) -> tuple[str, bool, bool, bool, int]:
    return state.name, state.needs_host, state.needs_person, _is_leased(state), int(state.active_at)


def _is_leased(state: State) -> bool:
    return bool(state.reserved and not state.reserved.ended)


def commit(
    connection: Connection,
    state: State,
    records: Sequence[Record],
    now: float,
    cursor: SpoolCursor | None = None,
    *,
    news: bool = True,
) -> Commit:
    """Add records to the session whose `state` was locked in this transaction.

    What is not `news` stays out of the feed, and its tokens count against no quota.
    """
    first_record = state.records + 1
    configured = state.configured
    used = state.usage
    plan = state.plan
    listed = _listing(state)
    events = reduce(state, records, now)
    lines = encode_events(events)
    notable = list(filter(is_in_feed, events))
    if records:
        batch = {
            "session_id": state.session_id,
            "first_record": first_record,
            "last_record": state.records,
            "first_seq": events[0].seq if events else None,
            "last_seq": events[-1].seq if events else None,
            "time": now,
            "reducer_version": REDUCER_VERSION,
            "records": _compress(b"\n".join(records)),
            "events": _compress(lines) if events else None,
        }
        _ADD_BATCH.run(connection, **batch)
    if records or cursor:
        row = {"key": state.session_id, "state": msgspec.json.encode(state), "records": state.records}
        # These are indexed, so each makes a commit write more pages. In a stream, once a second is enough.
        if notable or _listing(state) != listed or not state.turn:
            row |= {"state_name": state.name, "needs_host": int(state.needs_host)}
            row["needs_person"] = int(state.needs_person)
            row["leased"] = int(_is_leased(state))
            row["updated_at"] = state.active_at or now
        if cursor:
            row |= {"spool_offset": cursor.offset, "spool_held_from": cursor.held_from}
        _SAVE.run(connection, **row)
    if state.configured != configured:
        projections.project_options(connection, state.session_id, records[state.configured - first_record])
    if news and state.usage != used:
        spent = state.usage - used
        quotas.charge(connection, state.session_id, spent.total_tokens)
        usage.add_spending(connection, state, spent, now)
    if news and state.plan and state.plan != plan:
        usage.save_plan(connection, state.plan)
    projections.project_events(connection, notable, news=news)
    return Commit(state, events, lines, records[-1] if records else b"", notable)
