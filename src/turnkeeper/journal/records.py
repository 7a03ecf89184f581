"""A journal record is one line: a mark for its kind, then the frame or decision as it was written.

A line from Codex is kept even if it is not JSON, so the journal holds bytes.
"""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from turnkeeper.journal.decisions import Decision

Record = bytes
# A journal from elsewhere, as batches with their times. Each call reads it from its beginning.
Past = Callable[[], Iterable[tuple[float, Sequence[Record]]]]

RECEIVED = b"<"
SENT = b">"
DECIDED = b"="

decode_decision = msgspec.json.Decoder(Decision).decode


def received_record(line: bytes) -> Record:
    return RECEIVED + line


def sent_record(line: bytes) -> Record:
    return SENT + line


def to_record(decision: Decision) -> Record:
    return DECIDED + msgspec.json.encode(decision)
