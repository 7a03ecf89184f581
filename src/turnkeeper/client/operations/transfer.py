"""Operations that move a session in or out: handoffs, recordings, replays and Codex's own threads."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from turnkeeper.api.handoff import Resumed, Summary, Upload
from turnkeeper.api.options import OptionChanges
from turnkeeper.api.replay import TakenIn, Terminal, Verification
from turnkeeper.api.sessions import Session
from turnkeeper.client.calls import Call, new_key, operation, route
from turnkeeper.client.operations.sessions import SessionOperations

_Path = str | os.PathLike[str]


class HandoffOptions(TypedDict, total=False):
    goal: str
    next: str
    notes: Sequence[str]
    history: bool
    include: Sequence[str]
    exclude: Sequence[str]
    base: str
    all_commits: bool
    wait: float


class TransferOperations(SessionOperations):
    def _check(self, command: str | None, timeout: float | None) -> dict[str, Any] | None:
        limit = {} if timeout is None else {"timeout": timeout}
        return None if command is None else self._with_shell({"command": command, **limit})

    @operation
    def create_handoff(
        self,
        session: str,
        file: str | os.PathLike[str],
        *,
        check: str | None = None,
        check_timeout: float | None = None,
        **options: Unpack[HandoffOptions],
    ) -> Call[None]:
        """Save a session as a handoff. `file` is replaced only once the new one is whole."""
        exclude = [*options.get("exclude", ()), os.path.realpath(file)]
        body = {**options, "exclude": exclude, "check": self._check(check, check_timeout)}
        target = route("sessions", session, "handoff")
        return Call("POST", target, type(None), body, timeout=None, save_as=Path(file))

    @operation
    def preview_handoff(self, session: str, **options: Unpack[HandoffOptions]) -> Call[Summary]:
        """Say what a handoff would hold, and which likely secrets would stop it."""
        return Call("POST", route("sessions", session, "handoff", "preview"), Summary, options, timeout=None)

    @operation
    def upload_handoff(self, file: str | os.PathLike[str]) -> Call[Upload]:
        """Upload a handoff, to be verified and kept for one `resume_handoff`."""
        return Call("POST", route("handoffs"), Upload, Path(file), timeout=None)

    @operation
    def resume_handoff(
        self,
        upload: Upload,
        workspace: str | os.PathLike[str] | None = None,
        name: str | None = None,
        *,
        repository: str | None = None,
        fresh: bool = False,
        branch: str | None = None,
        check: str | None = None,
        check_timeout: float | None = None,
        **options: Unpack[OptionChanges],
    ) -> Call[Resumed]:
        """Restore an uploaded handoff, and make a session of it."""
        body = {
            "workspace": None if workspace is None else os.path.abspath(workspace),
            "repository": repository,
            "name": name,
            "fresh": fresh,
            "branch": branch,
            "check": self._check(check, check_timeout),
            **self._with_shell(options),
        }
        return Call("POST", route("handoffs", upload.id, "resume"), Resumed, body, timeout=None)

    @operation
    def recording(self, session: str, file: str | os.PathLike[str]) -> Call[None]:
        """Save the tar file that `turnkeeper.api.replay.Recording` describes."""
        target = route("sessions", session, "recording")
        return Call("GET", target, type(None), timeout=None, save_as=Path(file))

    @operation
    def frames(self, session: str, *, after: int = 0, limit: int | None = None) -> Call[bytes]:
        """Return journal records as JSON Lines.

        The one behind an event: `after=event.record - 1, limit=1`.
        """
        return Call("GET", route("sessions", session, "frames", after=after, limit=limit), bytes)

    @operation
    def replay(self, session: str, *, turn: str | None = None, trace: str | None = None) -> Call[bytes]:
        """Return rebuilt events as JSON Lines, which `turnkeeper.api.replay.RebuiltEvent` describes."""
        return Call("GET", route("sessions", session, "replay", turn=turn, trace=trace), bytes, timeout=None)

    @operation
    def verify(self, session: str) -> Call[Verification]:
        """Check that the journal still gives the stored events."""
        return Call("GET", route("sessions", session, "verification"), Verification, timeout=None)

    @operation
    def import_thread(
        self,
        *,
        file: _Path | None = None,
        thread: str | None = None,
        last_in: _Path | None = None,
        workspace: _Path | None = None,
        name: str | None = None,
        key: str | None = None,
        **options: Unpack[OptionChanges],
    ) -> Call[Session]:
        """Import a rollout `file`, a `thread` in the user's Codex home, or the thread `last_in` a folder."""
        given = {"file": file, "last_in": last_in, "workspace": workspace}
        paths = {field: os.path.abspath(path) for field, path in given.items() if path is not None}
        body = {**paths, "thread": thread, "name": name, **self._with_shell(options)}
        return Call("POST", route("imports"), Session, body, key=key or new_key(), timeout=None)

    @operation
    def open_terminal(self, session: str) -> Call[Terminal]:
        """Hold the session. Run the answer's `command`, renew meanwhile, and close afterwards."""
        return Call("POST", route("sessions", session, "terminals"), Terminal, self._with_shell({}))

    @operation
    def renew_terminal(self, session: str, terminal: str) -> Call[None]:
        """Keep holding a session that `open_terminal` holds."""
        target = route("sessions", session, "terminals", terminal, "renew")
        return Call("POST", target, type(None), key=terminal)

    @operation
    def close_terminal(self, session: str, terminal: str) -> Call[TakenIn]:
        """Take the terminal's turns into the session, and let it go."""
        target = route("sessions", session, "terminals", terminal, "close")
        return Call("POST", target, TakenIn, key=terminal, timeout=None)
