"""A scenario file, as typed data. docs/scenarios.md explains each key."""

import re
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from turnkeeper.api.options import Seconds, VariableName, VariableValue
from turnkeeper.api.patterns import matching
from turnkeeper.api.sessions import Ending
from turnkeeper.evals.scoring.ledger import Outcome
from turnkeeper.evals.scoring.violations import Code

Text = Annotated[str, matching(r"\S", "text that is not blank")]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
ClaimStatus = Literal["done", "failed", "unknown"]
ToolGroup = Literal["shell", "patch", "agents", "images", "web_search", "questions"]


class _Data(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table that refuses unknown keys.

    A misspelt check must be an error, or it would be a check that cannot fail.
    """


def _check_pattern(pattern: str | None) -> None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error


class Fault(_Data, frozen=True):
    tool: str
    kind: Literal["fail", "lose_request", "lose_receipt", "delay"]
    # Which of the tool's calls, counting from 1; all of them if empty.
    calls: list[Positive] = []
    message: str = "The service is unavailable. Nothing was changed."
    seconds: Seconds = 1


class Steer(_Data, frozen=True):
    after_calls: Count
    text: Text
    tool: str | None = None
    # Not before this turn; the first of `followups` is turn 2.
    turn: Positive = 1


class ApprovalRule(_Data, frozen=True):
    match: str
    decision: Literal["approve", "deny"]
    answers: dict[str, Any] = {}

    def __post_init__(self) -> None:
        _check_pattern(self.match)


class Budget(_Data, frozen=True):
    model_calls: Positive = 50
    tokens: Positive = 2_000_000
    seconds: Seconds = 600
    output_bytes: Positive = 16 << 20


class StateCheck(_Data, frozen=True):
    path: Annotated[str, matching(r"[^/]\Z", "a path that does not end with /")]
    equals: Any = UNSET
    has: dict[str, Any] | None = None
    count: Count | None = None
    absent: bool = False

    def __post_init__(self) -> None:
        if self.equals is UNSET and not self.has and self.count is None and not self.absent:
            raise ValueError("a state check needs `equals`, `has`, `count` or `absent`")


class CallCheck(_Data, frozen=True):
    tool: str
    request: dict[str, Any] = {}
    observed: str | None = None
    # With none, `min` counts the calls that worked, and `max` every attempt.
    outcome: Outcome | Literal["any"] | None = None
    by: Literal["anyone", "main", "sub-agent"] = "anyone"
    after_steer: Positive | None = None
    min: Count | None = None
    max: Count | None = None
    agents: Positive | None = None

    @property
    def least(self) -> int:
        return self.min if self.min is not None else 0 if self.max == 0 else 1

    def __post_init__(self) -> None:
        _check_pattern(self.observed)
        if self.max is not None and self.least > self.max:
            raise ValueError("`min` is more than `max`")


class FileCheck(_Data, frozen=True):
    path: Text
    equals: str | None = None
    contains: str | None = None
    absent: bool = False

    def __post_init__(self) -> None:
        if self.absent and (self.equals, self.contains) != (None, None):
            raise ValueError("a file that is `absent` has no content to check")


class CommandCheck(_Data, frozen=True):
    run: Text
    # A folder that is copied into the workspace once the agent has gone.
    files: Text | None = None
    seconds: Seconds = 120


class RanCommand(_Data, frozen=True):
    command: str
    exit_code: int | None = None


class Recorded(_Data, frozen=True):
    """What a real session did."""

    outcomes: list[Ending]
    commands: list[RanCommand] = []
    # Each file that it changed: the digest of its content, or "" if it was removed.
    files: dict[str, str] = {}


class Expect(_Data, frozen=True):
    status: ClaimStatus = "done"
    answer: Text | int | float | bool | UnsetType = UNSET
    # What the agent must have seen; by default, the answer.
    observed: list[Text] | None = None
    state: list[StateCheck] = []
    calls: list[CallCheck] = []
    files: list[FileCheck] = []
    commands: list[CommandCheck] = []
    may_change: list[str] = []
    may_edit: list[str] = field(default_factory=lambda: ["*"])
    may_repeat: list[str] = []
    parallel_agents: Count = 0
    recorded: Recorded | None = None


_ACTIONS = ("say", "claim", "call", "shell", "type", "patch", "spawn", "wait", "cancel", "items", "stall")


class Step(_Data, frozen=True):
    """One answer of a scripted model."""

    say: str | None = None
    claim: ClaimStatus | None = None
    answer: Any = None
    call: str | None = None
    arguments: dict[str, Any] = {}
    shell: str | None = None
    type: str | None = None
    patch: str | None = None
    spawn: str | None = None
    wait: Positive | None = None
    cancel: Positive | None = None
    # Output items of the Responses API, as JSON.
    items: str | None = None
    stall: Literal[True] | None = None
    label: str | None = None
    after: str | None = None

    def __post_init__(self) -> None:
        if sum(getattr(self, action) is not None for action in _ACTIONS) != 1:
            raise ValueError(f"a step needs exactly one of {', '.join(_ACTIONS)}")


class Script(_Data, frozen=True):
    steps: list[Step]
    # A sub-agent's steps, by a part of the task that it is given.
    agents: dict[str, list[Step]] = {}
    fails_with: list[Code] = []


class Limit(_Data, frozen=True):
    """Something that Codex may be unable to do, known by how it refuses the good script."""

    refusal: Text
    reason: Text

    def __post_init__(self) -> None:
        _check_pattern(self.refusal)


class Scenario(_Data, frozen=True, kw_only=True):
    version: Literal[1] = 1
    task: Text
    followups: list[Text] = []
    instructions: str | None = None
    claim: bool = True
    world: Annotated[str, matching(r"^.+\.py:\w+\Z", "a file and a class, such as world.py:Shelf")] | None = (
        None
    )
    state: dict[str, Any] = {}
    world_tools: list[str] | None = None
    repository: Text | None = None
    files: dict[str, str] = {}
    tools: list[ToolGroup] | None = None
    skills: list[Text] = []
    env: dict[VariableName, VariableValue] = {}
    network: bool = False
    codex: dict[str, Any] = {}
    user_settings: list[Text] = []
    # The model that scripts are played as, unless the run names one.
    script_model: str | None = None
    faults: list[Fault] = []
    steers: list[Steer] = []
    approvals: list[ApprovalRule] = []
    budget: Budget = Budget()
    expect: Expect
    blocked_if: Limit | None = None
    scripts: dict[Annotated[str, matching(r"^[\w-]+\Z", "a name of letters, digits, _ and -")], Script] = {}

    @property
    def tool_groups(self) -> list[ToolGroup]:
        if self.tools is not None:
            return self.tools
        return [] if self.world and not (self.repository or self.files) else ["shell", "patch"]

    @property
    def needs_app_server(self) -> bool:
        """Whether the scenario must run as a session.

        `codex exec` takes no input once it runs, and reports neither terminal input nor sub-agents.
        """
        typed = any(check.tool == "codex.input" for check in self.expect.calls)
        talks = self.steers or self.approvals or self.followups
        return bool(talks or typed or "agents" in self.tool_groups)
