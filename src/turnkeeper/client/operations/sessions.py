"""The API's operations on sessions and turns. A `session` is an id or a name."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from turnkeeper.api.actions import ActionInfo, ActionRecord
from turnkeeper.api.admin import Readiness
from turnkeeper.api.options import OptionChanges
from turnkeeper.api.sessions import (
    Approval,
    Capability,
    Input,
    NewFork,
    Page,
    Review,
    RunnerName,
    Session,
    SessionState,
    Steer,
    Turn,
    Verdict,
)
from turnkeeper.client.calls import TIMEOUT, Call, new_key, operation, route
from turnkeeper.client.endpoint import Endpoint


class TurnOptions(TypedDict, total=False):
    if_busy: Literal["queue", "steer", "reject"]
    on_failure: Literal["hold", "continue"]
    on_limit: Literal["wait", "fail"]
    idle_timeout: float
    hard_timeout: float
    token_budget: int
    output_schema: dict[str, Any]
    trace_id: str
    new_thread: bool
    runner: RunnerName
    requires: list[Capability]
    options: OptionChanges
    key: str


class SessionOperations:
    """Operations on sessions and turns.

    `key` is an idempotency key. Without one, a call makes its own, so that it can be retried.
    """

    endpoint: Endpoint

    def _with_shell(self, options: Mapping[str, Any]) -> dict[str, Any]:
        shell = self.endpoint.shell
        return dict(options) if shell is None else {"shell": shell, **options}

    @operation
    def create_session(
        self,
        workspace: str | os.PathLike[str] | None = None,
        name: str | None = None,
        *,
        repository: str | None = None,
        ref: str | None = None,
        empty: bool = False,
        worktree: bool = False,
        copy: Sequence[str] = (),
        setup: str | None = None,
        attached: bool = False,
        key: str | None = None,
        **options: Unpack[OptionChanges],
    ) -> Call[Session]:
        """Create a session in a folder of the server's, a clone of a `repository`, or an `empty` folder.

        If `attached`, its set-up ends when this call does, and no session is made.
        """
        folder = None if workspace is None else os.path.abspath(workspace)
        body = {"workspace": folder, "name": name, **self._with_shell(options)}
        body |= {"repository": repository, "ref": ref, "worktree": worktree, "copy": copy, "setup": setup}
        if empty:
            body["empty"] = True
        # The server limits a worktree's set-up, here and in a fork.
        timeout = None if worktree else TIMEOUT
        target = route("sessions", attached=attached or None)
        return Call("POST", target, Session, body, key=key or new_key(), timeout=timeout)

    @operation
    def session(self, session: str) -> Call[Session]:
        """Get a session by its id or name."""
        return Call("GET", route("sessions", session), Session)

    @operation
    def sessions(
        self,
        *,
        state: SessionState | None = None,
        metadata: Mapping[str, str] | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Call[Page[Session]]:
        """List sessions."""
        labels = [f"{key}={value}" for key, value in (metadata or {}).items()]
        return Call(
            "GET", route("sessions", state=state, metadata=labels, limit=limit, cursor=cursor), Page[Session]
        )

    @operation
    def update_session(self, session: str, **options: Unpack[OptionChanges]) -> Call[Session]:
        # New actions may need variables that the session did not keep.
        """Change a session's options."""
        changes = self._with_shell(options) if "actions" in options else options
        return Call("PATCH", route("sessions", session), Session, changes)

    @operation
    def sleep(self, session: str) -> Call[Session]:
        """End a session's process until its next turn."""
        return Call("POST", route("sessions", session, "sleep"), Session)

    @operation
    def close_session(self, session: str) -> Call[Session]:
        """Close a session, so that it takes no more turns."""
        return Call("POST", route("sessions", session, "close"), Session)

    @operation
    def dismiss_failure(self, session: str) -> Call[Session]:
        """Take the session's failed turn out of the inbox."""
        return Call("POST", route("sessions", session, "dismiss"), Session)

    @operation
    def remove_session(self, session: str, *, force: bool = False, purge: bool = False) -> Call[None]:
        """Delete a session. Its files go to the trash, unless `purge` deletes them for good.

        Without `force`, it refuses a worktree or a clone with work that is saved nowhere else.
        """
        target = route("sessions", session, force=force or None, purge=purge or None)
        return Call("DELETE", target, type(None), timeout=None)

    @operation
    def fork(
        self, session: str, name: str | None = None, *, worktree: bool = False, key: str | None = None
    ) -> Call[Session]:
        """Make a new session from a copy of this one's thread."""
        target = route("sessions", session, "fork")
        return Call(
            "POST", target, Session, NewFork(name=name, worktree=worktree), key=key or new_key(), timeout=None
        )

    @operation
    def send(self, session: str, input: Input, **turn: Unpack[TurnOptions]) -> Call[Turn]:
        """Queue a turn. It is on disk when this returns."""
        key = turn.pop("key", None) or new_key()
        body = {**turn, "input": input, "options": self._with_shell(turn.get("options", {}))}
        return Call("POST", route("sessions", session, "turns"), Turn, body, key=key)

    @operation
    def turn(self, session: str, turn: str, *, wait: float = 0) -> Call[Turn]:
        """Get a turn, after waiting up to `wait` seconds for it to end."""
        return Call(
            "GET", route("sessions", session, "turns", turn, wait=wait or None), Turn, timeout=TIMEOUT + wait
        )

    @operation
    def turns(self, session: str, *, limit: int | None = None, cursor: str | None = None) -> Call[Page[Turn]]:
        """List a session's turns."""
        return Call("GET", route("sessions", session, "turns", limit=limit, cursor=cursor), Page[Turn])

    @operation
    def steer(self, session: str, input: Input, *, key: str | None = None) -> Call[Steer]:
        """Send a message into the running turn."""
        return Call(
            "POST", route("sessions", session, "steer"), Steer, {"input": input}, key=key or new_key()
        )

    @operation
    def interrupt(self, session: str, turn: str | None = None) -> Call[Turn]:
        """Interrupt the running turn."""
        return Call("POST", route("sessions", session, "interrupt", turn=turn), Turn)

    @operation
    def cancel(self, session: str, turn: str) -> Call[Turn]:
        """Cancel a turn that has not started."""
        return Call("POST", route("sessions", session, "turns", turn, "cancel"), Turn)

    @operation
    def release(self, session: str, turn: str | None = None) -> Call[Page[Turn]]:
        """Let held turns start."""
        return Call("POST", route("sessions", session, "release", turn=turn), Page[Turn])

    @operation
    def review(
        self,
        session: str,
        *,
        base: str | None = None,
        commit: str | None = None,
        instructions: str | None = None,
    ) -> Call[Turn]:
        """Queue a turn that reviews changes."""
        target = Review(base=base, commit=commit, instructions=instructions)
        return Call("POST", route("sessions", session, "review"), Turn, target, key=new_key())

    @operation
    def compact(self, session: str) -> Call[Turn]:
        """Queue a turn that summarises the thread."""
        return Call("POST", route("sessions", session, "compact"), Turn, key=new_key())

    @operation
    def approvals(self) -> Call[Page[Approval]]:
        """List the pending approvals of all sessions."""
        return Call("GET", route("approvals"), Page[Approval])

    @operation
    def approve(
        self,
        session: str,
        approval: str,
        *,
        scope: Literal["once", "session"] = "once",
        answers: Mapping[str, Any] | None = None,
        by: str | None = None,
    ) -> Call[Approval]:
        """Approve a request. `answers` answers a question, or fills in an MCP server's form."""
        verdict = Verdict(decision="approve", scope=scope, answers=dict(answers or {}), by=by)
        return Call("POST", route("sessions", session, "approvals", approval), Approval, verdict)

    @operation
    def deny(
        self, session: str, approval: str, *, reason: str | None = None, by: str | None = None
    ) -> Call[Approval]:
        """Deny a request. The model is told `reason`."""
        return Call(
            "POST",
            route("sessions", session, "approvals", approval),
            Approval,
            Verdict(decision="deny", by=by, reason=reason),
        )

    @operation
    def actions(self, session: str | None = None) -> Call[Page[ActionInfo]]:
        """List the actions that a session was granted, or all that are declared."""
        target = route("actions") if session is None else route("sessions", session, "actions")
        return Call("GET", target, Page[ActionInfo])

    @operation
    def call_action(
        self, session: str, name: str, parameters: Mapping[str, Any] | None = None, *, key: str | None = None
    ) -> Call[ActionRecord]:
        """Call an action.

        Anything but a success is raised, with the record in the problem's `context["call"]`.
        """
        target = route("sessions", session, "actions", name)
        # The action's own timeout bounds the wait.
        return Call("POST", target, ActionRecord, dict(parameters or {}), key=key or new_key(), timeout=None)

    @operation
    def readiness(self, session: str | None = None) -> Call[Readiness]:
        """Say which runners could answer now; with `session`, as that session would find them."""
        target = route("readiness") if session is None else route("sessions", session, "readiness")
        return Call("GET", target, Readiness)
