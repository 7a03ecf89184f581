"""Calls to declared actions, as the API and the journal show them."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import Problem

TOOL_CALL = "item/tool/call"

Via = Literal["codex", "api", "message"]
# `rejected` is our own refusal, before any request.
ActionOutcome = Literal["succeeded", "refused", "unavailable", "not_configured", "unknown", "rejected"]


class Command(Struct, frozen=True):
    action: str
    parameters: dict[str, Any]


class Routed(Struct, frozen=True, omit_defaults=True):
    """What a message means to the `action` runner: commands to run in order, or a refusal."""

    commands: list[Command] = []
    refusal: Problem | None = None


class ActionCall(Struct, frozen=True, kw_only=True):
    id: str
    """The call's id, which is sent as `Idempotency-Key`."""
    action: str
    """The action, as `FILE.ACTION`."""
    parameters: Any
    """The parameters."""
    via: Via
    """Who made the call."""
    turn_id: str | None = None
    """Null for a call through the API."""
    trace_id: str | None = None
    """Sent as `X-Trace-Id`, and also as `traceparent` if it has that form."""


class Dispatch(Struct, frozen=True):
    """What is sent, without the base URL."""

    method: str
    route: str
    changes: bool
    # With their defaults.
    parameters: dict[str, Any]


class ActionRecord(ActionCall, frozen=True, kw_only=True):
    """How a call ended, whichever way it came in."""

    outcome: ActionOutcome
    """How it ended."""
    method: str | None = None
    """The request's method."""
    route: str | None = None
    """The request's path, without the base URL."""
    changes: bool | None = None
    """Whether the action is a change."""
    http_status: int | None = None
    """The status that the service gave."""
    result: Any = None
    """From the answer. `false` and `0` count as values. The service's address is redacted."""
    evidence: dict[str, Any] = {}
    """From the answer."""
    warning: Any = None
    """From the answer."""
    error: Problem | None = None
    """Why it did not succeed. A refusal has `service_code` and `service_message` in its `context`."""

    def for_model(self) -> str:
        fields = ("action", "parameters", "outcome", "result", "evidence", "warning")
        told = {name: getattr(self, name) for name in fields}
        if self.error:
            told["error"] = {"code": self.error.code, "detail": self.error.detail, "hint": self.error.hint}
        return as_text({name: value for name, value in told.items() if value is not None})

    def for_person(self) -> str:
        lines = [f"{format_call(self.action, self.parameters)}: {self.outcome.replace('_', ' ')}"]
        facts = [("result", self.result), *self.evidence.items(), ("warning", self.warning)]
        return "\n".join(
            lines + [f"  {name}: {as_text(value)}" for name, value in facts if value is not None]
        )


class ActionInfo(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    # As JSON Schema.
    parameters: dict[str, Any]
    method: str
    route: str
    changes: bool
    needs_approval: bool
    patterns: list[str]
    missing_variables: list[str]


def matches_action_name(action: str, name: str) -> bool:
    """Return whether `name` names this action. A caller may leave out the `FILE.` of `FILE.ACTION`."""
    return name in (action, action.partition(".")[2])


def as_text(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def format_call(action: str, parameters: Any) -> str:
    return f"{action} {as_text(parameters)}" if parameters else action
