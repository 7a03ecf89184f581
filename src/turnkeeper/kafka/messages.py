"""What goes to the topics. A message that is too large for the broker goes in parts."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.replay import journal_lines
from turnkeeper.settings import Settings
from turnkeeper.store.journal import Batch

FRAME_SCHEMA = journal_lines.SCHEMA
EVENT_SCHEMA = "turnkeeper.event.v1"
PART_SCHEMA = "turnkeeper.part.v1"
REBUILT_SCHEMA = "turnkeeper.rebuilt.v1"

# Room for the key, the headers, a part's own fields and Kafka's framing.
OVERHEAD = 1024


class Message(NamedTuple):
    topic: str
    session_id: str
    schema: str
    # A record's number, or an event's `seq`.
    number: int | None
    value: bytes


class Part(Struct, frozen=True):
    """A piece of a message that is too large for the broker."""

    schema: str
    """`turnkeeper.part.v1`."""
    session_id: str
    """The session."""
    number: int | None
    """The number of the whole message."""
    sha256: str
    """The digest of the whole message."""
    size: int
    """The size of the whole message, in bytes."""
    offset: int
    """Where `data` goes in it."""
    data: bytes
    """The piece, in base64."""


def add_schema(schema: str, json_object: bytes) -> bytes:
    return b'{"schema":"%b",%b' % (schema.encode(), json_object[1:])


def to_messages(settings: Settings, session_id: str, batch: Batch) -> Iterator[Message]:
    frames = journal_lines.encode_records(session_id, batch.first_record, batch.time, batch.records())
    for number, line in enumerate(frames, batch.first_record):
        yield Message(settings.kafka_frames_topic, session_id, FRAME_SCHEMA, number, line)
    for seq, line in enumerate(batch.event_lines().split(b"\n")[:-1], batch.first_seq or 0):
        yield Message(
            settings.kafka_events_topic, session_id, EVENT_SCHEMA, seq, add_schema(EVENT_SCHEMA, line)
        )


def split_to_fit(message: Message, limit: int) -> list[Message]:
    """Return the message itself, or its parts, none of which takes more than `limit` bytes."""
    value = message.value
    room = limit - OVERHEAD
    if len(value) <= room:
        return [message]
    # Base64 takes four bytes for three.
    step = room * 3 // 4
    digest = hashlib.sha256(value).hexdigest()
    parts = (
        Part(PART_SCHEMA, message.session_id, message.number, digest, len(value), at, value[at : at + step])
        for at in range(0, len(value), step)
    )
    return [message._replace(schema=PART_SCHEMA, value=msgspec.json.encode(part)) for part in parts]


class Joiner:
    """Makes whole messages of parts. They may repeat, and a repeat may be cut at other places."""

    _BEGINNING = add_schema(PART_SCHEMA, b"{")

    def __init__(self) -> None:
        self._growing: dict[str, bytearray] = {}
        self._whole: set[str] = set()
        self._seen: set[str] = set()

    @property
    def unfinished(self) -> int:
        """How many messages have parts missing."""
        return len(self._seen - self._whole)

    def take(self, value: bytes) -> bytes | None:
        if not value.startswith(self._BEGINNING):
            return value
        try:
            part = msgspec.json.decode(value, type=Part)
        except UNREADABLE:
            return value
        self._seen.add(part.sha256)
        so_far = self._growing.setdefault(part.sha256, bytearray())
        if 0 <= part.offset <= len(so_far):
            so_far[part.offset : part.offset + len(part.data)] = part.data
        if len(so_far) < part.size:
            return None
        del self._growing[part.sha256]
        if hashlib.sha256(so_far).hexdigest() != part.sha256:
            return None
        self._whole.add(part.sha256)
        return bytes(so_far)
