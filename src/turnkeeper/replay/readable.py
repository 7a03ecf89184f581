"""Rebuilt events as a person reads them: each item once, and in words where the source is silent."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from turnkeeper.api import payloads as p
from turnkeeper.api.replay import RebuiltEvent
from turnkeeper.journal.codex.frames import DELTA_EVENTS

NOT_FINISHED = "not finished"
# Of an item that never finished, its latest pieces are shown.
KEPT_PIECES = 2000

_STREAMED = frozenset(DELTA_EVENTS.values())


@dataclass
class _Unfinished:
    first: RebuiltEvent
    pieces: deque[str] = field(default_factory=lambda: deque(maxlen=KEPT_PIECES))

    def told(self) -> RebuiltEvent:
        first = self.first
        text = "".join(self.pieces)
        if first.type == "tool.started":
            data = {**first.data, "status": NOT_FINISHED, "output": text}
            return replace(first, type=p.ToolCompleted.event_type, data=data)
        return _note(first, f"It was saying: {text}")


def merge_streamed(events: Iterable[RebuiltEvent]) -> Iterator[RebuiltEvent]:
    """Yield each item once.

    What was streamed is left out where its item repeats it. Otherwise it is all that there is.
    """
    unfinished = defaultdict[str | None, dict[str, _Unfinished]](dict)
    for event in events:
        type = event.type
        if (item_id := event.item_id) is not None:
            items = unfinished[event.identity]
            if type in ("tool.started", "message.delta") and item_id not in items:
                items[item_id] = _Unfinished(event)
            if type in ("tool.output", "message.delta") and item_id in items:
                items[item_id].pieces.append(event.text)
            elif type in ("tool.completed", "message.completed", "message.abandoned"):
                items.pop(item_id, None)
        if type == "turn.ended":
            # The ending itself has what the agent had said.
            left = unfinished.pop(event.identity, {}).values()
            yield from (item.told() for item in left if item.first.type == "tool.started")
        if type in _STREAMED:
            continue
        match event.payload:
            case p.ApprovalResolved(decision=None):
                yield _note(event, "Codex asked for approval; the answer is not in the source.")
            case p.TurnQueued(input=None):
                yield replace(event, data={**event.data, "input": "(the prompt is not in the source)"})
            # Saved events come back with whatever data their file has.
            case p.Unknown() if event.is_malformed:
                yield _note(event, f"The {type} event at {event.provenance.position} lacks its usual data.")
            case _:
                yield event
    yield from (item.told() for items in unfinished.values() for item in items.values())


def _note(event: RebuiltEvent, message: str) -> RebuiltEvent:
    return replace(event, type=p.Notice.event_type, data=p.Notice("replayed", message=message).to_data())
