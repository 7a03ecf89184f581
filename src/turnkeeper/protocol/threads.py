"""Bodies and answers for moving a thread between Codex's own interface and a session."""

from typing import Annotated

from msgspec import Meta, Struct

from turnkeeper.protocol.api import Body, SessionName
from turnkeeper.protocol.options import Options, VariableValue
from turnkeeper.protocol.patterns import matching

_Path = Annotated[str, matching(r"^/[^\x00]*\Z", "an absolute path")]


class NewImport(Options, frozen=True, kw_only=True, omit_defaults=True):
    """Give one of `file`, `thread` and `last_in`. Paths are the server's."""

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
