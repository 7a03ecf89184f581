"""A turn, as its events tell it."""

import msgspec

from turnkeeper.protocol.api import Runner, Turn, Usage
from turnkeeper.protocol.errors import Problem
from turnkeeper.protocol.events import Event


def queued_turn(event: Event) -> Turn:
    data = event.data
    return Turn(
        id=event.turn_id or "",
        session_id=event.session_id,
        number=data["number"],
        kind=data["kind"],
        status="queued",
        input=data["input"],
        runner=msgspec.convert(data["runner"], Runner),
        trace_id=data["trace_id"],
        seq=event.seq,
        created_at=event.time,
    )


def advanced(turn: Turn, event: Event) -> Turn:
    """The turn after one of its own events."""
    if not event.type.startswith("turn."):
        return turn
    data, turn = event.data, msgspec.structs.replace(turn, held=event.type == "turn.held")
    if event.type == "turn.started":
        turn.status, turn.started_at = "running", event.time
    if event.type in ("turn.started", "turn.fell_back"):
        turn.runner = msgspec.convert(data["runner"], Runner)
    elif event.type == "turn.ended":
        turn.status, turn.ended_at, turn.ended_seq = data["status"], event.time, event.seq
        turn.reply, turn.output, turn.partial = data["reply"], data["output"], data["partial"]
        turn.error = msgspec.convert(data["error"], Problem | None)
        turn.usage = msgspec.convert(data["usage"], Usage)
    return turn
