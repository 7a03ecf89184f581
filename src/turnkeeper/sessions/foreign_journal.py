"""A journal that was written elsewhere is only data.

Such a journal may name a process, queue a turn or approve a command for good. It is stored in one
transaction with the decisions that undo all that, so no host ever sees the state in between.
"""

import asyncio
import re
import time
from collections.abc import Iterator, Sequence, Sized

from turnkeeper.api.errors import UNREADABLE, problem
from turnkeeper.api.events import Event, collect_reply_text
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import DECIDED, RECEIVED, SENT, Past, Record, decode_decision, to_record
from turnkeeper.journal.reducer.reduce import reduce
from turnkeeper.journal.state import State
from turnkeeper.sessions.validation import invalid

# The state is saved with every batch, so what it lists must not grow with the journal.
MAX_OPEN = 1000
_YEAR_9000 = 2.2e11
_NEVER_NOTED = ("turn.queued", "turn.started", "turn.ended")
_TURN_ID = re.compile(r"[!-~]{1,200}")


async def close_foreign_journal(past: Past) -> Past:
    """Return the history, closed so that a new session may begin with it. The caller has redacted `past`."""
    ending = list(map(to_record, await asyncio.to_thread(find_closing_decisions, past)))

    def whole() -> Iterator[tuple[float, Sequence[Record]]]:
        yield from past()
        yield time.time(), ending

    return whole


def find_closing_decisions(past: Past) -> list[d.Decision]:
    """Return the decisions that bring a journal to rest. Refuses one that could not be stored."""
    state = State("")
    turn_ids = set[str]()
    messages: list[Event] = []
    for then, records in past():
        _check_batch(then, records)
        for event in reduce(state, records, then):
            if event.type.startswith("turn."):
                _check_turn(event, turn_ids)
            if event.type == "turn.started":
                messages.clear()
            elif event.type.startswith("message."):
                messages.append(event)
        agent = state.agent
        lists: list[Sized] = [state.queue, state.granted, state.actions, agent.our_calls, agent.their_calls]
        lists += [agent.acp.tools] if agent.acp else []
        if sum(map(len, lists)) > MAX_OPEN:
            raise invalid(f"The journal has more than {MAX_OPEN:,} turns or requests open at once.")
    cancelled = problem("turn_cancelled", "The turn was still queued where this history was recorded.")
    endings: list[d.Decision] = [d.TurnEnded(turn.id, "interrupted", cancelled) for turn in state.queue]
    if turn := state.turn:
        lost = problem(
            "agent_died" if state.agent.acp else "codex_died", "The recorded history ends during this turn."
        )
        endings.append(d.TurnEnded(turn.id, "lost", lost, collect_reply_text(messages, turn.id) or None))
        # The turn's ending queues these.
        waiting = [steer.otherwise for steer in turn.steers.values() if steer.otherwise]
        endings += [d.TurnEnded(accepted.turn_id, "interrupted", cancelled) for accepted in waiting]
    return [*endings, d.AgentStopped("The session has moved."), d.Inherited()]


def _check_batch(then: float, records: Sequence[Record]) -> None:
    if not 0 < then < _YEAR_9000:
        raise invalid(f"The journal has the impossible time {then}.")
    for record in records:
        if record[:1] not in (RECEIVED, SENT, DECIDED) or b"\n" in record:
            raise invalid(f"The journal has a line that is no record: {record[:40]!r}.")
        if record.startswith(DECIDED):
            _check_decision(record)


def _check_decision(record: Record) -> None:
    try:
        decision = decode_decision(record[1:])
    except UNREADABLE as error:
        raise invalid(f"The journal has a decision that cannot be read: {error}.") from error
    if isinstance(decision, d.Noted) and decision.type in _NEVER_NOTED:
        raise invalid(f"The journal has a note that poses as the event {decision.type}.")


def _check_turn(event: Event, turn_ids: set[str]) -> None:
    turn_id = event.turn_id or ""
    if not _TURN_ID.fullmatch(turn_id) or (turn_id in turn_ids) == (event.type == "turn.queued"):
        raise invalid(f"The journal's turn {turn_id[:200]!r} is ill-named, or is not accepted exactly once.")
    turn_ids.add(turn_id)
