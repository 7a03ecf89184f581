"""Reads the server's event streams, and knows where to pick them up again."""

from typing import Self

import msgspec

from turnkeeper.api.events import Event
from turnkeeper.api.sessions import Turn
from turnkeeper.client.calls import route

_decode = msgspec.json.Decoder(Event).decode


class Stream:
    """Parses one event stream, and remembers where to resume it."""

    def __init__(self, *segments: str, after: int, follow: bool, turn_id: str | None = None) -> None:
        self._segments = segments
        self._follow = follow
        self._turn_id = turn_id
        self._after = after
        self._unfinished: list[bytes] = []
        self.done = False

    @classmethod
    def of_turn(cls, turn: Turn) -> Self:
        return cls("sessions", turn.session_id, "events", after=turn.seq - 1, follow=True, turn_id=turn.id)

    def reopen(self) -> str:
        """Return the target that continues after the last whole event."""
        self._unfinished = []
        return route(*self._segments, after=self._after, follow=None if self._follow else "false")

    def feed(self, chunk: bytes) -> list[tuple[int, Event]]:
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return []
        *messages, rest = b"".join(self._unfinished).split(b"\n\n")
        self._unfinished = [rest]
        events = []
        for message in messages:
            if message.startswith(b"id: ") and not self.done:
                cursor, _, data = message[4:].partition(b"\ndata: ")
                self._after = int(cursor)
                event = _decode(data)
                if self._turn_id in (None, event.turn_id):
                    events.append((self._after, event))
                    self.done = self._turn_id is not None and event.type == "turn.ended"
        return events

    def ended(self) -> None:
        """Note that the server closed the stream in good order: for good, or because it is leaving."""
        if self._follow and not self.done:
            raise ConnectionResetError("the server ended the stream")
        self.done = True
