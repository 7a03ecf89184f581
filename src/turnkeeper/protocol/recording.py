"""A session as the raw material of a regression test: a tar file with these members."""

from msgspec import Struct

MEDIA_TYPE = "application/x-tar"
MANIFEST = "recording.json"
# The workspace before the first turn; the changed files after the last; and Codex's rollouts, redacted.
START, END, ROLLOUTS = "start", "end", "rollouts"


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
