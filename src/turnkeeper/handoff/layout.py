"""The files in a handoff, version 1. It is a zip file, stored or deflated, of regular files only.

manifest.json   The format, the version, and the size and SHA-256 of every other file. At most 64 MiB.
HANDOFF.md      UTF-8, at most 4 MiB.
handoff.json    A `Description`, at most 64 MiB. Its tree is restored in the order of its fields.
blobs/SHA256    A file's bytes, a link's target, or a git pack.
journal.log     A line `@SECONDS` opens each batch. Then comes a record a line: `<` from the agent, `>` to
                the agent, `=` a decision.
rollouts/       The agent's own files, laid out as under Codex's `sessions/`. A redacted line is padded to
                its old length, because a fork names its place in its parent by a byte offset.

Files are streamed. Only one line of a rollout or the journal, and the lists of paths, are held in memory.
"""

from collections.abc import Iterator, Sequence
from typing import IO

from msgspec import Struct

from turnkeeper.api.handoff import Contents
from turnkeeper.handoff.archive import damaged
from turnkeeper.journal.records import Record
from turnkeeper.redaction import Redactor
from turnkeeper.workspace.snapshot.state import TreeState

BRIEF = "HANDOFF.md"
DESCRIPTION = "handoff.json"
JOURNAL = "journal.log"
ROLLOUTS = "rollouts"
BLOBS = "blobs"

MAX_BRIEF_BYTES = 4 << 20
MAX_LINE_BYTES = 256 << 20

_TIME = b"@"
_BATCH_BYTES = 4 << 20


class Description(Struct, frozen=True, forbid_unknown_fields=True):
    contents: Contents
    tree: TreeState
    # The thread that the rollouts continue, if they do.
    thread_id: str | None


def redact_records(records: list[Record], redactor: Redactor) -> list[Record]:
    if not redactor.finds(b"\n".join(records)):
        return records
    return [record[:1] + redactor.line(record[1:]) for record in records]


def encode_batch(time: float, records: Sequence[Record]) -> bytes:
    return b"\n".join((_TIME + repr(time).encode(), *records, b""))


def read_journal(file: IO[bytes]) -> Iterator[tuple[float, list[Record]]]:
    """Yield batches with their times. A large one comes in parts, which give the same events."""
    time = 0.0
    size = 0
    records: list[Record] = []
    while line := file.readline(MAX_LINE_BYTES):
        if not line.endswith(b"\n"):
            raise damaged(f"{JOURNAL} has a line that is cut short, or is over {MAX_LINE_BYTES >> 20} MiB.")
        if records and (line.startswith(_TIME) or size > _BATCH_BYTES):
            yield time, records
            records = []
            size = 0
        if line.startswith(_TIME):
            time = float(line[1:40])
        else:
            records.append(line[:-1])
            size += len(line)
    if records:
        yield time, records
