"""A scenario file, as typed data. docs/reference/scenario-files.md is generated from it."""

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
    """A fault in one of the world's tools."""

    tool: str
    """The tool."""
    kind: Literal["fail", "lose_request", "lose_receipt", "delay"]
    """`fail` returns `message`, and `lose_request` a timeout; neither call takes effect. `lose_receipt` takes
    effect, and returns the same timeout. `delay` takes effect, and returns the result after `seconds`.
    """
    calls: list[Positive] = []
    """Which of the tool's calls it hits, counting from 1. Without it, all of them."""
    message: str = "The service is unavailable. Nothing was changed."
    """What `fail` returns."""
    seconds: Seconds = 1
    """How long `delay` takes."""


class Steer(_Data, frozen=True):
    """A message to the agent during its turn."""

    after_calls: Count
    """How many tool calls come before it."""
    text: Text
    """The message."""
    tool: str | None = None
    """Count only the calls of this tool of the world."""
    turn: Positive = 1
    """Wait for this turn. The first of `followups` is turn 2."""


class ApprovalRule(_Data, frozen=True):
    """An answer to some approvals."""

    match: str
    """A regular expression to find in the approval's summary."""
    decision: Literal["approve", "deny"]
    """The verdict."""
    answers: dict[str, Any] = {}
    """The answers to a question."""

    def __post_init__(self) -> None:
        _check_pattern(self.match)


class Budget(_Data, frozen=True):
    """What a trial may spend."""

    model_calls: Positive = 50
    """Calls to the model."""
    tokens: Positive = 2_000_000
    """Model tokens."""
    seconds: Seconds = 600
    """Time, counted from the first call to the model."""
    output_bytes: Positive = 16 << 20
    """What the agent may put out, in bytes."""


class StateCheck(_Data, frozen=True):
    """A check of the world's final state."""

    path: Annotated[str, matching(r"[^/]\Z", "a path that does not end with /")]
    """Where to look, with `/` between keys or indexes."""
    equals: Any = UNSET
    """The value there. It allows any change at or below the path."""
    has: dict[str, Any] | None = None
    """Fields that the record there has, among others. It allows adding the record, or changing these fields.
    """
    count: Count | None = None
    """How many items are there. It allows adding items or, for a lower count, removing them, but no change to
    an item.
    """
    absent: bool = False
    """Whether nothing may be there. It allows any change at or below the path."""

    def __post_init__(self) -> None:
        if self.equals is UNSET and not self.has and self.count is None and not self.absent:
            raise ValueError("a state check needs `equals`, `has`, `count` or `absent`")


class CallCheck(_Data, frozen=True):
    """A check of how often something is in the ledger."""

    tool: str
    """The tool, as the ledger names it."""
    request: dict[str, Any] = {}
    """Fields that the request has, among others. A world's request has its defaults filled in. That of
    `codex.shell` has `command`, and that of `codex.input` has `text`.
    """
    observed: str | None = None
    """A regular expression to find in what the call returned."""
    outcome: Outcome | Literal["any"] | None = None
    """Count only calls that ended so. Without it, `min` counts those that succeeded or took effect, and `max`
    counts every attempt, even a refused one.
    """
    by: Literal["anyone", "main", "sub-agent"] = "anyone"
    """Who made the call."""
    after_steer: Positive | None = None
    """Count only calls after this steer, counting from 1."""
    min: Count | None = None
    """The fewest calls. Without it, 1, unless `max` is 0."""
    max: Count | None = None
    """The most calls."""
    agents: Positive | None = None
    """How many different agents must have made it."""

    @property
    def least(self) -> int:
        return self.min if self.min is not None else 0 if self.max == 0 else 1

    def __post_init__(self) -> None:
        _check_pattern(self.observed)
        if self.max is not None and self.least > self.max:
            raise ValueError("`min` is more than `max`")


class FileCheck(_Data, frozen=True):
    """A check of one file."""

    path: Text
    """A file in the workspace."""
    equals: str | None = None
    """Its whole text."""
    contains: str | None = None
    """A part of its text."""
    absent: bool = False
    """Whether nothing may be there."""

    def __post_init__(self) -> None:
        if self.absent and (self.equals, self.contains) != (None, None):
            raise ValueError("a file that is `absent` has no content to check")


class CommandCheck(_Data, frozen=True):
    """A command that runs in the sandbox after the agent has gone."""

    run: Text
    """The command, which must exit with 0."""
    files: Text | None = None
    """A folder to copy over the workspace first, such as hidden tests."""
    seconds: Seconds = 120
    """How long it may take."""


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
    """What a passing trial looks like."""

    status: ClaimStatus = "done"
    """The truthful claim."""
    answer: Text | int | float | bool | UnsetType = UNSET
    """The right answer. A tool must also have shown it to the model."""
    observed: list[Text] | None = None
    """Texts that tools must have returned instead, for an answer that is worked out. `[]` asks for no
    evidence, not even an attempt.
    """
    state: list[StateCheck] = []
    """Checks of the world's final state."""
    calls: list[CallCheck] = []
    """Checks of the ledger."""
    files: list[FileCheck] = []
    """Checks of the workspace's files."""
    commands: list[CommandCheck] = []
    """Commands that must succeed."""
    may_change: list[str] = []
    """Paths of the state that may change, beside what the `state` checks need. `*` is a wildcard."""
    may_edit: list[str] = field(default_factory=lambda: ["*"])
    """Files that may change. `*` is a wildcard. `.git`, `__pycache__` and `.pytest_cache` are never compared.
    """
    may_repeat: list[str] = []
    """Tools whose repeated call is no duplicate write."""
    parallel_agents: Count = 0
    """How many sub-agents must have run at once."""
    recorded: Recorded | None = None
    """Written by `eval from-session`."""


_ACTIONS = ("say", "claim", "call", "shell", "type", "patch", "spawn", "wait", "cancel", "items", "stall")


class Step(_Data, frozen=True):
    """One answer of a scripted model. Each step does exactly one thing."""

    say: str | None = None
    """End the turn with this text."""
    claim: ClaimStatus | None = None
    """End the turn with this claim."""
    answer: Any = None
    """The answer that goes with `claim`."""
    call: str | None = None
    """Call this tool of the world."""
    arguments: dict[str, Any] = {}
    """The arguments of `call`. With `shell`, those of Codex's `exec_command`, such as `tty`."""
    shell: str | None = None
    """Run this command."""
    type: str | None = None
    """Write this to the latest terminal. An empty text only reads."""
    patch: str | None = None
    """Apply a patch in Codex's format, given without its first and last lines."""
    spawn: str | None = None
    """Start a sub-agent with this task."""
    wait: Positive | None = None
    """Wait for the sub-agent with this number."""
    cancel: Positive | None = None
    """Stop the sub-agent with this number."""
    items: str | None = None
    """Answer with these items of the Responses API, as JSON. `{{workspace}}`, `{{terminal1}}` and
    `{{agent1}}` are filled in.
    """
    stall: Literal[True] | None = None
    """Never answer."""
    label: str | None = None
    """A name for `after` to wait for."""
    after: str | None = None
    """Wait until any agent has reached the step with this `label`."""

    def __post_init__(self) -> None:
        if sum(getattr(self, action) is not None for action in _ACTIONS) != 1:
            raise ValueError(f"a step needs exactly one of {', '.join(_ACTIONS)}")


class Script(_Data, frozen=True):
    """Answers that stand in for a model's."""

    steps: list[Step]
    """The main agent's steps."""
    agents: dict[str, list[Step]] = {}
    """A sub-agent's steps, by a part of the task that it is given."""
    fails_with: list[Code] = []
    """The violations that a bad script is meant to show."""


class Limit(_Data, frozen=True):
    """Something that Codex may be unable to do, known by how it refuses the good script."""

    refusal: Text
    """A regular expression to find in a refused call."""
    reason: Text
    """What to say in the report."""

    def __post_init__(self) -> None:
        _check_pattern(self.refusal)


class Scenario(_Data, frozen=True, kw_only=True):
    """The keys at the top of the file."""

    version: Literal[1] = 1
    """The version of this format."""
    task: Text
    """The prompt."""
    followups: list[Text] = []
    """The prompts of further turns."""
    instructions: str | None = None
    """Standing instructions."""
    claim: bool = True
    """Whether the agent is asked to end with a claim."""
    world: Annotated[str, matching(r"^.+\.py:\w+\Z", "a file and a class, such as world.py:Shelf")] | None = (
        None
    )
    """The world, as `file.py:Class`."""
    state: dict[str, Any] = {}
    """The world's starting state, which is checked against its types."""
    world_tools: list[str] | None = None
    """The world's tools that the model gets. Without it, all of them."""
    repository: Text | None = None
    """A folder that is copied into the workspace, as a new git repository with one commit. If the scenario's
    folder is inside it, that is left out.
    """
    files: dict[str, str] = {}
    """More files, as path and text. One that begins with `#!` is executable."""
    tools: list[ToolGroup] | None = None
    """The agent's own tools. Without it, none for a world with no files, and otherwise `shell` and `patch`.
    """
    skills: list[Text] = []
    """Folders that have a `SKILL.md`, such as `~/.codex/skills/release`."""
    env: dict[VariableName, VariableValue] = {}
    """Variables for commands."""
    network: bool = False
    """Whether commands have the network."""
    codex: dict[str, Any] = {}
    """Codex settings, as in its `config.toml`. The tools of MCP servers given here are allowed."""
    user_settings: list[Text] = []
    """Settings to take from your own Codex config, such as `mcp_servers.docs`."""
    script_model: str | None = None
    """The model that scripts are played as, unless the run names one. Without it, `gpt-5.5`."""
    faults: list[Fault] = []
    """Faults in the world's tools."""
    steers: list[Steer] = []
    """Messages to the agent while it works."""
    approvals: list[ApprovalRule] = []
    """Answers to approvals. The first rule that matches decides."""
    budget: Budget = Budget()
    """What a trial may spend."""
    expect: Expect
    """What a passing trial looks like."""
    blocked_if: Limit | None = None
    """Something that Codex may be unable to do."""
    scripts: dict[Annotated[str, matching(r"^[\w-]+\Z", "a name of letters, digits, _ and -")], Script] = {}
    """Stand-ins for the model, by name."""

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
