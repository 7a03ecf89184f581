"""Where a session's workspace is cloned from."""

from msgspec import Struct


class Source(Struct, frozen=True):
    repository: str
    ref: str
    # What the ref named when the session was made. Every machine starts from this.
    commit: str
    branch: str | None = None
