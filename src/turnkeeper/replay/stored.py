"""A stored session's journal: exported, rebuilt, and compared with its stored events."""

import asyncio
from collections.abc import AsyncIterator
from itertools import zip_longest

import msgspec
import zstandard

from turnkeeper.api.events import decode_events, encode_events
from turnkeeper.api.replay import Difference, Verification
from turnkeeper.journal.reducer.reduce import REDUCER_VERSION, reduce
from turnkeeper.journal.state import State
from turnkeeper.replay.journal_lines import encode_records
from turnkeeper.store.journal import Batch, Journal


async def export(
    journal: Journal, session_id: str, after: int = 0, limit: int | None = None
) -> AsyncIterator[list[bytes]]:
    """Yield the records after a number, as journal lines."""
    end = None if limit is None else after + limit
    async for batch in journal.batches(session_id, after):
        first = max(batch.first_record, after + 1)
        stop = None if end is None else max(end - batch.first_record + 1, 0)
        yield encode_records(
            session_id, first, batch.time, batch.records()[first - batch.first_record : stop]
        )
        if end is not None and batch.last_record >= end:
            return


async def verify(journal: Journal, session_id: str) -> Verification:
    state = State(session_id)
    result = Verification(
        session_id=session_id, equal=True, records=0, events=0, reducer_version=REDUCER_VERSION
    )
    known = await journal.state(session_id)
    async for batch in journal.batches(session_id):
        result.difference = _compare(state, batch)
        if result.difference:
            break
        result.records = state.records
        result.events = state.seq
        # A long journal must not hold up running turns.
        await asyncio.sleep(0)
    if result.difference is None and state.records < known.records:
        reason = f"The journal ends at record {state.records} of {known.records}."
        result.difference = Difference(state.seq + 1, state.records + 1, reason, None, None, REDUCER_VERSION)
    if result.difference:
        result.equal = False
        result.events = result.difference.seq - 1
    return result


def _compare(state: State, batch: Batch) -> Difference | None:
    seq = state.seq + 1
    record = state.records + 1
    if batch.first_record != record:
        reason = f"Records {record} to {batch.first_record - 1} are not in the journal."
        return Difference(seq, record, reason, None, None, batch.reducer_version)
    try:
        lines = encode_events(reduce(state, batch.records(), batch.time))
        if lines == batch.event_lines():
            return None
        pairs = zip_longest(batch.events(), decode_events(lines))
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        reason = f"Records {record} to {batch.last_record}, or their events, cannot be read: {error}."
        return Difference(seq, record, reason, None, None, batch.reducer_version)
    for number, (stored, rebuilt) in enumerate(pairs, seq):
        if stored != rebuilt:
            if stored and rebuilt:
                fields = (
                    name
                    for name in stored.__struct_fields__
                    if getattr(stored, name) != getattr(rebuilt, name)
                )
                reason = f"The two events differ in {', '.join(fields)}."
            else:
                reason = "The journal does not give the event." if stored else "The event was not stored."
            return Difference(
                number, (rebuilt or stored).record, reason, stored, rebuilt, batch.reducer_version
            )
    return None
