"""A journal record as one line of JSON, in exports and in Kafka."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.journal.records import DECIDED, RECEIVED, SENT, Record

SCHEMA = "turnkeeper.frame.v1"

Kind = Literal["received", "sent", "decided"]
MARKS: dict[Kind, bytes] = {"received": RECEIVED, "sent": SENT, "decided": DECIDED}
_KINDS = {mark: kind for kind, mark in MARKS.items()}


class JournalLine(Struct, omit_defaults=True, gc=False):
    """One record of a journal, as `replay --frames` and Kafka's frames topic have it."""

    schema: str
    """`turnkeeper.frame.v1`."""
    session_id: str
    """The session."""
    record: int
    """The record's number, from 1."""
    time: float
    """Unix time."""
    kind: Kind
    """Whether it came from the agent, went to the agent, or is Turnkeeper's decision."""
    frame: Raw = Raw()
    """The frame or the decision."""
    text: str | None = None
    """In place of `frame`, a line from the agent that was not JSON."""


_encode = msgspec.json.Encoder().encode
_as_json = msgspec.json.Decoder(Raw).decode


def encode_records(session_id: str, first_record: int, time: float, records: Iterable[Record]) -> list[bytes]:
    """Return one line for each record, without its newline."""
    lines = []
    for number, record in enumerate(records, first_record):
        line = JournalLine(SCHEMA, session_id, number, time, _KINDS[record[:1]])
        body = record[1:]
        try:
            line.frame = _as_json(body.decode().encode())
        except UNREADABLE:
            line.text = body.decode(errors="replace")
        lines.append(_encode(line))
    return lines
