"""The API's operations on threads that come from, or go to, Codex's own interface."""

import os
from typing import Unpack

from turnkeeper.client.calls import Call, new_key, operation, route
from turnkeeper.client.operations import SessionOperations
from turnkeeper.protocol.api import Session
from turnkeeper.protocol.options import OptionChanges
from turnkeeper.protocol.threads import TakenIn, Terminal

_Path = str | os.PathLike[str]


class ThreadOperations(SessionOperations):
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
        """From a rollout `file`, a `thread` in the user's Codex home, or the thread `last_in` a folder."""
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
        target = route("sessions", session, "terminals", terminal, "renew")
        return Call("POST", target, type(None), key=terminal)

    @operation
    def close_terminal(self, session: str, terminal: str) -> Call[TakenIn]:
        target = route("sessions", session, "terminals", terminal, "close")
        return Call("POST", target, TakenIn, key=terminal, timeout=None)
