"""The bodies and answers for replays, imports, the terminal interface and recordings."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from turnkeeper.api.events import Event, TypedData
from turnkeeper.api.options import NewOptions, VariableValue
from turnkeeper.api.patterns import matching
from turnkeeper.api.sessions import Body, SessionName, Usage

Reason = Literal[
    # A frame is marked as coming from the side that cannot send it.
    "wrong_direction",
    # The line's events are outside the selection.
    "another_identity",
    # The line is JSON of an unknown kind, such as a newer Codex's.
    "unknown_record",
    # The line cannot be read. A log line harms nothing. Any other is taken for a damaged record, which makes
    # its turn incomplete and the replay partial.
    "bad_line",
    # A frame or an event was delivered again.
    "duplicate",
]


class Provenance(Struct, gc=False):
    """Where a rebuilt event came from."""

    source: str
    """The file or the session."""
    format: str
    """The source's format."""
    position: int
    """The line of a file, the record of a session, or the offset in Kafka."""
    thread_id: str | None
    """Codex's thread, in a record that Turnkeeper did not make. The event's `session_id` is null there."""
    turn: int | None
    """The turn's number in its session or thread, from 1. It is known even where `turn_id` is null."""
    complete: bool | None
    """Whether the source has the turn's start, its end and no damage between them. It is null outside a turn,
    and for events let go early because the turn has over 8 MiB. `turn.ended` always has it.
    """


class RebuiltEvent(Struct, TypedData, gc=False):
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
        """Convert it for code that takes live events. What is unknown becomes 0 or empty."""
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


_Path = Annotated[str, matching(r"^/[^\x00]*\Z", "an absolute path")]


class NewImport(NewOptions, frozen=True, kw_only=True, omit_defaults=True):
    """The Codex thread to import. Give one of `file`, `thread` and `last_in`. Paths are the server's."""

    file: Annotated[_Path, Meta(description="A rollout")] | None = None
    thread: Annotated[str, Meta(description="An id in the user's Codex home")] | None = None
    last_in: Annotated[_Path, Meta(description="The folder whose newest thread is meant")] | None = None
    workspace: Annotated[str, Meta(description="By default, the thread's own folder")] | None = None
    name: SessionName | None = None


class NewTerminal(Body, frozen=True):
    shell: dict[str, VariableValue] | None = None


class Terminal(Struct, frozen=True):
    """How to run Codex's terminal interface on a session that is held for it."""

    id: str
    session_id: str
    command: list[str]
    # To add to the caller's own.
    environment: dict[str, str]
    workspace: str
    # Seconds between renewals.
    renew_every: float


class TakenIn(Struct, frozen=True):
    session_id: str
    thread_id: str | None
    turn_ids: list[str]


MEDIA_TYPE = "application/x-tar"
MANIFEST = "recording.json"
# The workspace before the first turn; the changed files after the last; and Codex's rollouts, redacted.
START = "start"
END = "end"
ROLLOUTS = "rollouts"


class RecordedTurn(Struct, frozen=True):
    id: str
    input: str


class Recording(Struct, frozen=True, kw_only=True):
    version: int = 1
    session_id: str
    name: str | None
    workspace: str
    thread_id: str | None
    env: dict[str, str]
    turns: list[RecordedTurn]
    # Why the turns after these are not included.
    stopped_by: str | None
    changed: list[str]
