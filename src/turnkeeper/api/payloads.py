"""The `data` of each type of event.

To add a type, add a class with an `event_type`: readers and OpenAPI find it by that name.
Fields are written in the order in which they are declared, so reordering those of an event that the
reducer makes changes what stored records give. A field added later needs a default, for older events.
"""

from typing import Annotated, Any, ClassVar, Literal, TypedDict

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from turnkeeper.api.actions import ActionCall, ActionRecord
from turnkeeper.api.errors import Problem
from turnkeeper.api.handoff import Author
from turnkeeper.api.sessions import Approval, Ending, Runner, TurnKind, Usage

PAYLOAD_TYPES: dict[str, type["Payload"]] = {}

# Codex sends a string. Anything else is passed on, so that one odd field does not hide a tool call.
CodexString = Annotated[Any, Meta(extra_json_schema={"type": ["string", "null"]})]


class Payload(Struct, frozen=True):
    """The typed form of an event's `data`."""

    event_type: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "event_type" in vars(cls) and PAYLOAD_TYPES.setdefault(cls.event_type, cls) is not cls:
            raise TypeError(f"The event type {cls.event_type!r} has two payloads.")

    def to_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


class Unknown(Payload, frozen=True):
    """Stands for data of an unknown type, or that does not fit its type."""


class Announcement(Payload, frozen=True, kw_only=True):
    """Carries a sentence for a person, which can be shown without knowing the type."""

    message: str


def read_payload(event_type: str, data: dict[str, Any]) -> Payload:
    """Convert an event's data to its class. It never raises, since events also come from elsewhere."""
    try:
        return msgspec.convert(data, PAYLOAD_TYPES[event_type])
    except (KeyError, msgspec.ValidationError):
        message = data.get("message")
        return Announcement(message=message) if isinstance(message, str) else Unknown()


# Sessions and turns


class SessionWoke(Payload, frozen=True):
    """The agent has started, and has the thread open."""

    event_type = "session.woke"
    thread_id: str
    model: str | None = None
    codex_version: str | None = None


class TurnQueued(Payload, frozen=True, kw_only=True):
    """The turn is stored. `input` and `images` are null only in a replay whose source lacks them."""

    event_type = "turn.queued"
    number: int
    kind: TurnKind
    input: str | None = None
    images: int | None = None
    trace_id: str | None = None
    runner: Runner


class TurnHeld(Payload, frozen=True):
    """The turn waits to be released, since the turn `behind` did not complete."""

    event_type = "turn.held"
    behind: str | None = None


class TurnReleased(Payload, frozen=True):
    """A held turn may run again."""

    event_type = "turn.released"


class TurnStarted(Payload, frozen=True):
    """The turn has its place and its folder, and begins."""

    event_type = "turn.started"
    number: int
    runner: Runner


class TurnFellBack(Payload, frozen=True):
    """The turn goes on with another runner."""

    event_type = "turn.fell_back"
    runner: Runner


class FinalMessage(Struct, frozen=True):
    item_id: str
    sha256: str


class TurnEnded(Payload, frozen=True):
    """Comes exactly once for each turn. `usage` is null only in a replay whose source lacks it."""

    event_type = "turn.ended"
    status: Ending
    reply: str | None = None
    final_message: FinalMessage | None = None
    output: Any = None
    partial: str | None = None
    error: Problem | None = None
    usage: Usage | None = None
    trace_id: str | None = None


class LimitReached(Announcement, frozen=True):
    """Says that the turn waits for the plan's usage limit to reset."""

    event_type = "limit.reached"
    resets_at: str


class LimitReset(Announcement, frozen=True):
    """Says that the turn has its place and its folder again, and goes on."""

    event_type = "limit.reset"


class TokensUsed(Usage, Payload, frozen=True):
    """Counts the tokens of one model call; in a review, of the `reviewer` agent's latest calls."""

    event_type = "usage"
    context_window: int | None = None


# Messages, reasoning and tools


class Item(Payload, frozen=True):
    """Describes one message, thought or tool call."""

    item_id: str


class ItemText(Item, frozen=True):
    text: str


class MessageDelta(ItemText, frozen=True):
    """The next piece of a message."""

    event_type = "message.delta"


class MessageCompleted(ItemText, frozen=True):
    """A whole message."""

    event_type = "message.completed"


class MessageAbandoned(Item, frozen=True):
    """Says that a message will never complete, after a `retry` or a `steer`. Take it off the screen."""

    event_type = "message.abandoned"
    reason: Literal["retry", "steer"]


class ReasoningDelta(ItemText, frozen=True):
    """The next piece of the model's reasoning."""

    event_type = "reasoning.delta"


class ReasoningCompleted(ItemText, frozen=True):
    """A whole piece of reasoning."""

    event_type = "reasoning.completed"


class PatchedFile(TypedDict):
    path: str
    kind: CodexString
    moved_to: CodexString
    diff: CodexString


class ToolCall(Item, frozen=True, omit_defaults=True):
    """Describes a tool call. Fields that do not apply to its `kind` are left out."""

    kind: str
    title: str
    status: CodexString = None
    command: str | None = None
    cwd: str | None = None
    output: str | None = None
    exit_code: int | None = None
    duration_ms: int | None = None
    changes: list[PatchedFile] = []
    server: str | None = None
    tool: CodexString = None
    arguments: Any = None
    result: Any = None
    error: Any = None
    prompt: str | None = None
    agents: list[str] = []


class ToolStarted(ToolCall, frozen=True):
    """A tool call has begun. Fields that do not apply to its `kind` are left out."""

    event_type = "tool.started"


class ToolCompleted(ToolCall, frozen=True):
    """A tool call has ended. For a command, this can follow `turn.ended`.

    A command that ends with its agent, as at sleep, is `failed` and has an `error`. On the `codex` back end,
    a command that the sandbox stops at once may have no events.
    """

    event_type = "tool.completed"


class ToolOutput(ItemText, frozen=True):
    """The next piece of a command's output. Codex leaves early output out; `tool.completed` has all of it."""

    event_type = "tool.output"


class ToolInput(ItemText, frozen=True):
    """What the model typed into a running command."""

    event_type = "tool.input"


class AgentStarted(Payload, frozen=True):
    """A sub-agent has started. `agent` names it."""

    event_type = "agent.started"


class AgentEnded(Payload, frozen=True):
    """A sub-agent has ended. `agent` names it."""

    event_type = "agent.ended"
    status: str


class PlanUpdated(Payload, frozen=True):
    """Gives the whole plan. Each entry is Codex's own, with `step` and `status`."""

    event_type = "plan.updated"
    explanation: str | None = None
    plan: list[dict[str, Any]] = []


class DiffUpdated(Payload, frozen=True):
    """The turn's diff so far. It covers patches only, not what commands write."""

    event_type = "diff.updated"
    diff: str


# Approvals, steers and actions


class ApprovalRequested(Approval, Payload, frozen=True, kw_only=True):
    """The agent asks for something. Only the kind `network` has `host`.

    `session_id` is null only in a replay whose source lacks it.
    """

    event_type = "approval.requested"
    session_id: str | None  # type: ignore[assignment]
    needs_person: bool

    def to_data(self) -> dict[str, Any]:
        data = super().to_data()
        # As in every event, only a sub-agent is named.
        if self.agent is None:
            del data["agent"]
        if self.host is None:
            del data["host"]
        return data


class ApprovalResolved(Payload, frozen=True):
    """A request has its answer. `decision` and `scope` are null only in a replay that lacks the answer."""

    event_type = "approval.resolved"
    id: str
    decision: Literal["approve", "deny"] | None = None
    scope: Literal["once", "session"] | None = None
    answers: dict[str, Any] = {}
    by: str | None = None
    reason: str | None = None


class SteerAccepted(Payload, frozen=True, omit_defaults=True):
    """A steer is stored. Each one is later applied or dropped."""

    event_type = "steer.accepted"
    id: str
    input: str
    images: int = 0


class SteerApplied(Payload, frozen=True):
    """The agent has taken a steer in."""

    event_type = "steer.applied"
    id: str


class SteerDropped(Payload, frozen=True):
    """A steer did not reach the agent. If `queued`, it becomes a turn with the same id."""

    event_type = "steer.dropped"
    id: str
    reason: str
    queued: bool = False


class ActionStarted(ActionCall, Payload, frozen=True, kw_only=True):
    """A declared action is about to be sent."""

    event_type = "action.started"
    method: str
    route: str
    changes: bool


class ActionCompleted(ActionRecord, Payload, frozen=True):
    """An action's outcome, with the record of the call."""

    event_type = "action.completed"


# Files and handoffs


class FilesChanged(Payload, frozen=True):
    """`paths` has the first of the `count` files that a turn changed."""

    event_type = "files.changed"
    paths: list[str]
    count: int


class FilesRewritten(Announcement, frozen=True):
    paths: list[str]
    count: int


class FilesUndone(FilesRewritten, frozen=True):
    """`undo` has taken a turn's changes back or, if `redone`, made them again."""

    event_type = "files.undone"
    turn: str
    redone: bool


class FilesApplied(FilesRewritten, frozen=True):
    """`apply` has brought the session's changes into the checkout."""

    event_type = "files.applied"


class FilesRestored(FilesRewritten, frozen=True):
    """Files have been put back from the trash."""

    event_type = "files.restored"


class FilesUploaded(FilesRewritten, frozen=True):
    """A caller has uploaded a file into the workspace."""

    event_type = "files.uploaded"


class WorktreeCreated(Announcement, frozen=True):
    """The session has got a worktree of its own."""

    event_type = "worktree.created"
    root: str
    branch: str


class HandoffResumed(Announcement, frozen=True):
    """`origin` is the session that was handed off. `authors` says who changed each path."""

    event_type = "handoff.resumed"
    same_thread: bool
    origin: str | None = None
    goal: str | None = None
    authors: dict[str, Author] = {}
    # What a new thread was told, which later digests repeat.
    background: str | UnsetType = UNSET


class CheckRan(Announcement, frozen=True):
    """A handoff's check has run. `exit_code` is null if it ran out of time."""

    event_type = "check.ran"
    command: str
    exit_code: int | None
    output_tail: str


# Notices


class Retrying(Announcement, frozen=True):
    """A model call has failed, and is being tried again."""

    event_type = "retrying"
    code: str


class Notice(Announcement, frozen=True):
    """Reports what has no type of its own. Which other fields it has depends on `code`."""

    event_type = "notice"
    code: str
    paths: list[str] | UnsetType = UNSET
    # `forked`
    parent: str | UnsetType = UNSET
    background: str | UnsetType = UNSET
    # `returned`
    turn_ids: list[str] | UnsetType = UNSET
    # `imported`
    source: str | UnsetType = UNSET
    thread_id: str | UnsetType | None = UNSET
    codex_version: str | UnsetType | None = UNSET
    complete: bool | UnsetType = UNSET
    incomplete_turns: list[int] | UnsetType = UNSET
    # Why a replayed turn is incomplete.
    reason: str | UnsetType = UNSET
    # When a session moves to another worker.
    worker: str | UnsetType = UNSET
    last_worker: str | UnsetType | None = UNSET
