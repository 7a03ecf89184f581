"""Declared actions, and the runners' readiness."""

from collections.abc import Mapping
from typing import Any

from turnkeeper.client.calls import Call, new_key, operation, route
from turnkeeper.protocol.actions import ActionInfo, ActionRecord
from turnkeeper.protocol.api import Page
from turnkeeper.protocol.readiness import Readiness


class ActionOperations:
    @operation
    def actions(self, session: str | None = None) -> Call[Page[ActionInfo]]:
        """Those that a session was granted, or all that are declared."""
        target = route("actions") if session is None else route("sessions", session, "actions")
        return Call("GET", target, Page[ActionInfo])

    @operation
    def call_action(
        self, session: str, name: str, parameters: Mapping[str, Any] | None = None, *, key: str | None = None
    ) -> Call[ActionRecord]:
        """Anything but a success is raised, with the record in the problem's `context["call"]`."""
        target = route("sessions", session, "actions", name)
        # The action's own timeout bounds the wait.
        return Call("POST", target, ActionRecord, dict(parameters or {}), key=key or new_key(), timeout=None)

    @operation
    def readiness(self, session: str | None = None) -> Call[Readiness]:
        """With `session`, as that session would find the runners."""
        target = route("readiness") if session is None else route("sessions", session, "readiness")
        return Call("GET", target, Readiness)
