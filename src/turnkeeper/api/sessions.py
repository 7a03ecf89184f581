"""The bodies and answers for sessions and turns."""

import operator
from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import astuple

from turnkeeper.api.errors import Problem
from turnkeeper.api.options import NewOptions, Options, Seconds, Tokens
from turnkeeper.api.patterns import matching
from turnkeeper.api.plans import PlanUsage


class Source(Struct, frozen=True):
    repository: str
    ref: str
    # What the ref named when the session was made. Every machine starts from this.
    commit: str
    branch: str | None = None


# The `repository` of a session that began with an empty workspace. It has one commit, with no files.
EMPTY_REPOSITORY = "turnkeeper://workspace"

T = TypeVar("T")

SessionState = Literal["idle", "running", "waiting", "asleep", "closed"]
Ending = Literal["completed", "failed", "interrupted", "timed_out", "lost"]
TurnStatus = Literal["queued", "running", "completed", "failed", "interrupted", "timed_out", "lost"]
TurnKind = Literal["prompt", "review", "compact"]
ApprovalKind = Literal["command", "file", "permissions", "question", "elicitation", "action", "network"]
# A built-in runner, or the session's agent.
RunnerName = Annotated[str, matching(r"^[a-z][a-z0-9_-]*\Z", "a runner's name", max_length=64)]
Capability = Literal["keeps_thread", "has_tools", "can_write"]

# A name is a segment of a URL and is printed in terminals.
SessionName = Annotated[
    str,
    matching(
        r"^(?!\.\.?\Z)[^/\x00-\x1f\x7f-\x9f]+\Z", "a name with no `/` or control character", max_length=128
    ),
]
Words = Annotated[str, matching(r"^[^\x00]+\Z", "some text with no NUL", max_length=32768)]
TraceId = Annotated[str, matching(r"^[!-~]+\Z", "printable ASCII with no spaces", max_length=128)]


class Body(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A request body. A misspelt field is an error, not a silent default."""


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None = None


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_output_tokens: int = 0
    total_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.sub, astuple(self), astuple(other)))


class Abilities(Struct, frozen=True, kw_only=True):
    """Where an agent may fall short of Codex."""

    takes_steers: Annotated[bool, Meta(description="If not, a steer is queued as a turn")]
    resumes_thread: Annotated[bool, Meta(description="If not, it wakes, forks and moves from a digest")]
    approvals: Annotated[Literal["enforced", "advisory"], Meta(description="The sandbox holds either way")]
    usage: Annotated[Literal["complete", "partial"], Meta(description="Whether every model call is counted")]


class Runner(Struct, frozen=True):
    """Who answered a turn, and what it is able to do."""

    name: str
    keeps_thread: bool = False
    has_tools: bool = False
    can_write: bool = False
    fallback: bool = False
    # For a fallback: why Codex did not answer.
    reason: str | None = None
    abilities: Annotated[Abilities, Meta(description="Only of an agent other than Codex")] | UnsetType = UNSET


class TextPart(Body, frozen=True, tag="text"):
    text: str


class ImagePart(Body, frozen=True, tag="image"):
    url: Annotated[
        str, matching(r"^data:image/[a-z+]+;base64,", "a base64 `data:image/` URL", description="A data: URL")
    ]


Input = str | list[TextPart | ImagePart]


def parts_of(input: Input) -> list[TextPart | ImagePart]:
    return [TextPart(text=input)] if isinstance(input, str) else input


def has_images(input: Input) -> bool:
    return any(isinstance(part, ImagePart) for part in parts_of(input))


def count_images(input: Input) -> int:
    return sum(isinstance(part, ImagePart) for part in parts_of(input))


def text_of(input: Input) -> str:
    return "\n".join(part.text for part in parts_of(input) if isinstance(part, TextPart))


class NewSession(NewOptions, frozen=True, kw_only=True, omit_defaults=True):
    workspace: Annotated[str | None, Meta(description="A folder on the server's machine")] = None
    repository: Annotated[Words, Meta(description="A git URL to clone, instead of a `workspace`")] | None = (
        None
    )
    ref: (
        Annotated[Words, Meta(description="A branch, tag or commit of the repository; by default, HEAD")]
        | None
    ) = None
    empty: Annotated[bool, Meta(description="Work in an empty workspace of its own")] = False
    name: SessionName | None = None
    worktree: Annotated[bool, Meta(description="Work in a git worktree and branch of its own")] = False
    copy: Annotated[tuple[Words, ...], Meta(description="Ignored files, or globs, to copy into it")] = ()
    setup: Annotated[Words, Meta(description="A shell command that prepares it")] | None = None


class NewFork(Body, frozen=True):
    name: SessionName | None = None
    worktree: Annotated[bool, Meta(description="Get a worktree even if the parent works in place")] = False


class Review(Body, frozen=True):
    """What to review. At most one target; with none, the uncommitted changes."""

    base: Annotated[str | None, Meta(description="The changes since this branch")] = None
    commit: Annotated[str | None, Meta(description="The changes of this commit")] = None
    instructions: Annotated[str | None, Meta(description="What to review, in words")] = None


class NewTurn(Body, frozen=True):
    input: Annotated[
        Input,
        Meta(description='Text, or parts: `{"type": "text", "text"}`, `{"type": "image", "url": "data:…"}`'),
    ]
    if_busy: Annotated[
        Literal["queue", "steer", "reject"],
        Meta(description="If a turn is running; `reject` gives `session_busy`"),
    ] = "queue"
    on_failure: Annotated[
        Literal["hold", "continue"], Meta(description="If a turn ahead of this one does not complete")
    ] = "hold"
    on_limit: Annotated[
        Literal["wait", "fail"], Meta(description="At a usage limit of the plan that will reset")
    ] = "fail"
    idle_timeout: Annotated[Seconds, Meta(description="Seconds of silence that end it")] | None = None
    hard_timeout: Annotated[Seconds, Meta(description="Seconds that it may take in all")] | None = None
    token_budget: Annotated[Tokens, Meta(description="For this turn")] | None = None
    output_schema: Annotated[
        dict[str, Any] | None,
        Meta(description="A reply that fits is parsed into `output`; any other fails the turn"),
    ] = None
    trace_id: Annotated[
        TraceId | None, Meta(description="By default from `traceparent` or `X-Trace-Id`, or a new one")
    ] = None
    new_thread: Annotated[bool, Meta(description="Go on in a new thread, from a digest")] = False
    runner: Annotated[RunnerName | None, Meta(description="This runner, or an error")] = None
    requires: Annotated[list[Capability], Meta(description="A runner that has these, or an error")] = []
    options: Annotated[dict[str, Any], Meta(description="Session options, changed as this turn starts")] = {}


class NewSteer(Body, frozen=True):
    input: Input


class Steer(Struct, frozen=True):
    id: str
    turn_id: str


class Verdict(Body, frozen=True):
    decision: Literal["approve", "deny"]
    scope: Annotated[
        Literal["once", "session"], Meta(description="`session` also covers identical requests later")
    ] = "once"
    answers: Annotated[dict[str, Any], Meta(description="By question id, or an elicitation's fields")] = {}
    by: (
        Annotated[str, Meta(max_length=128, description="Who decided; a named token gives its own name")]
        | None
    ) = None
    reason: (
        Annotated[str, Meta(max_length=4096, description="The model is told a denial's reason")] | None
    ) = None


class Approval(Struct, frozen=True, kw_only=True):
    """Something that Codex may not do, or does not know, without a person."""

    id: str
    session_id: str
    turn_id: str | None
    kind: ApprovalKind
    summary: str
    item_id: str | None = None
    agent: str | None = None
    reason: str | None = None
    command: str | None = None
    cwd: str | None = None
    # What approving gives: `network`, `read` and `write` paths, or `escalated`.
    grants: dict[str, Any] = {}
    changes: list[dict[str, Any]] = []
    questions: list[dict[str, Any]] = []
    schema: dict[str, Any] | None = None
    # For the kind `network`: HOST:PORT, as `allow_hosts` takes it.
    host: str | None = None


class Turn(Struct, kw_only=True):
    id: str
    session_id: str
    number: int
    kind: TurnKind
    status: TurnStatus
    held: bool = False
    input: str
    images: Annotated[int, Meta(description="How many came with the `input`")] = 0
    reply: str | None = None
    output: Any = None
    partial: str | None = None
    error: Problem | None = None
    usage: Usage = Usage()
    runner: Runner
    trace_id: str | None
    # Of its `turn.queued` event: follow from `seq - 1` to see the whole turn.
    seq: int
    ended_seq: int | None = None
    created_at: str
    started_at: str | None = None
    ended_at: str | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")


class Blocker(Struct, frozen=True, omit_defaults=True):
    """What keeps a session's turn from going on, other than a person."""

    reason: Annotated[
        Literal["folder", "place", "worker", "limit", "lease"],
        Meta(description="`place`: among the awake sessions. `lease`: a command such as `undo` holds it"),
    ]
    waits_for: Annotated[str, Meta(description="In words, such as `a free place`")]
    session_id: Annotated[str | None, Meta(description="The session whose turn has the folder")] = None
    session_name: str | None = None


class Session(Options, frozen=True, kw_only=True, forbid_unknown_fields=False):
    id: str
    name: str | None
    owner: Annotated[str | None, Meta(description="The named token that made it")]
    workspace: Annotated[str, Meta(description="The session's folder, or the URL of its `source`")]
    source: Source | None
    worker: Annotated[str | None, Meta(description="In a cluster, where it runs or last ran")]
    state: SessionState
    seq: int
    turns: int
    running_turn: str | None
    queued_turns: list[str]
    held_turns: list[str]
    pending_approvals: list[Approval]
    usage: Usage
    thread_id: str | None
    expired: bool
    created_at: str
    updated_at: str
    blocked_by: Annotated[Blocker | None, Meta(description="Set while its turn cannot go on")] = None
    failed_turn: Annotated[str | None, Meta(description="Until another turn is sent, or it is dismissed")] = (
        None
    )
    limit_resets_at: Annotated[str | None, Meta(description="Set while its turn waits for that")] = None
    plan_usage: Annotated[PlanUsage | None, Meta(description="Of its ChatGPT login")] = None


def codex_runner(options: Options) -> Runner:
    return Runner("codex", keeps_thread=True, has_tools=True, can_write=options.permissions != "read-only")
