"""A journal record is one line: a mark for its kind, then the frame or decision as it was written.

A line from Codex is kept even if it is not JSON, so the journal holds bytes.
"""

import msgspec

from turnkeeper.protocol.decisions import Decision

Record = bytes

RECEIVED = b"<"
SENT = b">"
DECIDED = b"="

decode_decision = msgspec.json.Decoder(Decision).decode


def received(line: bytes) -> Record:
    return RECEIVED + line


def sent(line: bytes) -> Record:
    return SENT + line


def decided(decision: Decision) -> Record:
    return DECIDED + msgspec.json.encode(decision)
