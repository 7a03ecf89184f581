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
    schema: str
    session_id: str
    record: int
    time: float
    kind: Kind
    frame: Raw = Raw()
    # In place of `frame`, for a line from Codex that was not JSON.
    text: str | None = None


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
