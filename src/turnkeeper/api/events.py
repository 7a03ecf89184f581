"""What readers see. docs/events.md lists each type's data."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct


class Event(Struct, gc=False):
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


def timestamp(seconds: float) -> str:
    second, micros = divmod(round(seconds * 1e6), 1_000_000)
    return _second(second) + _MILLIS[micros // 1000]


# A replay stamps every frame, and formatting a date costs as much as parsing the frame.
_MILLIS = [f".{millis:03}Z" for millis in range(1000)]


@lru_cache(maxsize=1)
def _second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat().removesuffix("+00:00")


def in_feed(event: Event) -> bool:
    """Whether the feed across all sessions carries this event."""
    return event.type.startswith(("turn.", "approval."))


def collect_reply_text(events: Iterable[Event], turn_id: str | None) -> str:
    """What the main agent has said in a turn, without the attempts that a retry replaced."""
    messages: dict[str, list[str]] = {}
    replaced = None
    for event in events:
        if event.turn_id != turn_id or "agent" in event.data or not event.type.startswith("message."):
            continue
        item_id = event.data["item_id"]
        if event.type == "message.abandoned":
            replaced = item_id if event.data["reason"] == "retry" else None
            continue
        # An abandoned attempt counts until something takes its place.
        if replaced is not None:
            messages.pop(replaced, None)
            replaced = None
        if event.type == "message.completed":
            messages[item_id] = []
        messages.setdefault(item_id, []).append(event.data["text"])
    return "\n\n".join(map("".join, messages.values()))
