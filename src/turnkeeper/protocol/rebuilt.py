"""What a replay gives: events with their provenance, and an account of the reading."""

from typing import Any, Literal

from msgspec import Struct

from turnkeeper.protocol.api import Usage
from turnkeeper.protocol.events import Event

Reason = Literal["wrong_direction", "another_identity", "unknown_record", "bad_line", "duplicate"]


class Provenance(Struct, gc=False):
    source: str
    format: str
    # The line of a file, or the record of a session.
    position: int
    thread_id: str | None
    # Counts the turns of one session or thread in the source, from 1.
    turn: int | None
    # Whether the source has the whole turn. None outside a turn, or if that was not yet known.
    complete: bool | None


class RebuiltEvent(Struct, gc=False):
    """An `Event` in which whatever the source cannot know is None."""

    seq: int | None
    session_id: str | None
    turn_id: str | None
    type: str
    time: str | None
    data: dict[str, Any]
    record: int | None
    provenance: Provenance

    @property
    def identity(self) -> str | None:
        return self.session_id or self.provenance.thread_id

    def as_event(self) -> Event:
        """For code that takes live events; what is unknown becomes 0 or empty."""
        return Event(
            self.seq or 0,
            self.session_id or "",
            self.turn_id,
            self.type,
            self.time or "",
            self.data,
            self.record or 0,
        )


class Selection(Struct, frozen=True):
    # A session's id or a Codex thread's.
    session: str | None = None
    # A turn's id, or its number in the source.
    turn: str | None = None
    trace: str | None = None


class PassedOver(Struct):
    count: int = 0
    # The first of them.
    positions: list[int] = []


class IncompleteTurn(Struct, frozen=True):
    identity: str | None
    turn: int
    turn_id: str | None
    reason: str


class Summary(Struct, kw_only=True):
    source: str
    format: str
    identities: list[str]
    events: int
    turns: int
    # None if the source has no count at all.
    usage: Usage | None
    complete: bool
    incomplete_turns: list[IncompleteTurn]
    # Why the source as a whole is not all there.
    partial: list[str]
    passed_over: dict[Reason, PassedOver]


class Difference(Struct, frozen=True):
    """The first place where the journal and the stored events disagree."""

    seq: int
    record: int
    reason: str
    stored: Event | None
    rebuilt: Event | None
    stored_reducer_version: int


class Verification(Struct, kw_only=True):
    session_id: str
    equal: bool
    # How many agreed.
    records: int
    events: int
    reducer_version: int
    difference: Difference | None = None
