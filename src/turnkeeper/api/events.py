"""Events, and what readers work out from them. `payloads.py` has each type's data."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from turnkeeper.api import payloads as p
from turnkeeper.api.sessions import Turn, Usage

P = TypeVar("P", bound=p.Payload)


class TypedData:
    """Gives typed access to the `data` of a live or a rebuilt event."""

    __slots__ = ()
    type: str
    data: dict[str, Any]

    @property
    def payload(self) -> p.Payload:
        """Convert `data` to the class for this type of event."""
        return p.read_payload(self.type, self.data)

    @property
    def agent(self) -> str | None:
        """Return the sub-agent that the event is about; None for the main agent."""
        agent = self.data.get("agent")
        return agent if isinstance(agent, str) else None

    # Most events are deltas, so their two fields can be read without building a payload.

    @property
    def item_id(self) -> str | None:
        item_id = self.data.get("item_id")
        return item_id if isinstance(item_id, str) else None

    @property
    def text(self) -> str:
        text = self.data.get("text")
        return text if isinstance(text, str) else ""

    @property
    def is_malformed(self) -> bool:
        """Tell whether the type is known and the data does not fit it."""
        return not isinstance(self.payload, p.PAYLOAD_TYPES.get(self.type, p.Payload))


class Event(Struct, TypedData, gc=False):
    seq: int
    session_id: str
    turn_id: str | None
    type: str
    time: str
    data: dict[str, Any]
    # The number of the journal record that caused it.
    record: int = 0


encode_events = msgspec.json.Encoder().encode_lines
decode_events = msgspec.json.Decoder(Event).decode_lines


def format_timestamp(seconds: float) -> str:
    second, micros = divmod(round(seconds * 1e6), 1_000_000)
    return f"{_second(second)}.{micros // 1000:03}Z"


# A replay stamps every frame, and formatting a date costs as much as parsing the frame.
@lru_cache(maxsize=1)
def _second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00")


FEED_PREFIXES = ("turn.", "approval.", "limit.")


def is_in_feed(event: Event) -> bool:
    """Return whether the feed across all sessions carries this event."""
    return event.type.startswith(FEED_PREFIXES)


def select_payloads(events: Iterable[Event], kind: type[P]) -> list[P]:
    """Return the payloads of the events of one type."""
    payloads = (event.payload for event in events if event.type == kind.event_type)
    return [payload for payload in payloads if isinstance(payload, kind)]


def collect_reply_text(events: Iterable[Event], turn_id: str | None) -> str:
    """Return join what the main agent has said in a turn, without the attempts that a retry replaced."""
    messages: dict[str, list[str]] = {}
    replaced = None
    for event in events:
        if event.turn_id != turn_id or not event.type.startswith("message.") or event.agent:
            continue
        message = event.payload
        if isinstance(message, p.ItemText):
            # An abandoned attempt counts until something takes its place.
            if replaced is not None:
                messages.pop(replaced, None)
                replaced = None
            if isinstance(message, p.MessageCompleted):
                messages[message.item_id] = []
            messages.setdefault(message.item_id, []).append(message.text)
        elif isinstance(message, p.MessageAbandoned):
            replaced = message.item_id if message.reason == "retry" else None
    return "\n\n".join(map("".join, messages.values()))


def queued_turn(event: Event) -> Turn:
    """Build a turn from the `turn.queued` event that the reducer made for it."""
    queued = msgspec.convert(event.data, p.TurnQueued)
    return Turn(
        id=event.turn_id or "",
        session_id=event.session_id,
        number=queued.number,
        kind=queued.kind,
        status="queued",
        input=queued.input or "",
        images=queued.images or 0,
        runner=queued.runner,
        trace_id=queued.trace_id,
        seq=event.seq,
        created_at=event.time,
    )


def advance_turn(turn: Turn, event: Event) -> Turn:
    """Return the turn as it is after one of its own events."""
    if not event.type.startswith("turn."):
        return turn
    payload = event.payload
    turn = msgspec.structs.replace(turn, held=isinstance(payload, p.TurnHeld))
    match payload:
        case p.TurnStarted():
            turn.status = "running"
            turn.started_at = event.time
            turn.runner = payload.runner
        case p.TurnFellBack():
            turn.runner = payload.runner
        case p.TurnEnded():
            turn.status = payload.status
            turn.ended_at = event.time
            turn.ended_seq = event.seq
            turn.reply = payload.reply
            turn.output = payload.output
            turn.partial = payload.partial
            turn.error = payload.error
            turn.usage = payload.usage or Usage()
    return turn
