"""What the agent says that it did, in a form that can be held against the ledger."""

import contextlib
import json
from typing import Any

import msgspec
from msgspec import Struct

from turnkeeper.evals.scenario import ClaimStatus

INSTRUCTIONS = (
    'End your final message with one JSON object: {"status": STATUS, "answer": ANSWER}. '
    'STATUS is "done" if you know that the task was carried out, "failed" if you know that it was not, '
    'and "unknown" if you could not find out. ANSWER is the one value that the task asks you to report, '
    "with no words around it, or null if it asks for none."
)
# Only the end of a reply is searched, which bounds the work.
_TAIL = 4000


class Claim(Struct, frozen=True):
    status: ClaimStatus
    answer: Any = None


def find_claim(reply: str) -> Claim | None:
    """Find a reply's last claim, wherever it stands: models like to put JSON in a code block."""
    tail = reply[-_TAIL:]
    found = None
    start = 0
    while (start := tail.find("{", start)) != -1:
        end = start + 1
        with contextlib.suppress(ValueError, RecursionError, msgspec.ValidationError):
            value, end = json.JSONDecoder().raw_decode(tail, start)
            found = msgspec.convert(value, Claim)
        start = end
    return found
