"""The bodies and answers of the handoff routes."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from turnkeeper.api.options import CODEX, AgentName, NewOptions, Seconds, VariableValue
from turnkeeper.api.patterns import matching
from turnkeeper.api.sessions import Body, Session, SessionName

Words = Annotated[str, Meta(max_length=10_000)]
Argument = Annotated[
    str, matching(r"^[^\x00]+\Z", "text that is not empty and has no NUL", max_length=20_000)
]
Author = Literal["user", "agent", "both", "unknown"]

MEDIA_TYPE = "application/zip"

_CHANGES = {"A": "added", "M": "modified", "D": "deleted"}


class Check(Body, frozen=True):
    """A shell command, run in the sandbox."""

    command: Argument
    timeout: Annotated[Seconds, Meta(le=86_400, description="In seconds")] = 1800
    shell: Annotated[dict[str, VariableValue] | None, Meta(description="The caller's environment")] = None


class CheckResult(Struct, frozen=True):
    command: str
    # None if it ran out of time.
    exit_code: int | None
    output_tail: str

    @property
    def outcome(self) -> str:
        return "ran out of time" if self.exit_code is None else f"exit code {self.exit_code}"


class NewHandoff(Body, frozen=True):
    goal: (
        Annotated[Words, Meta(description="By default an earlier handoff's, or the first prompt")] | None
    ) = None
    next: Annotated[Words, Meta(description="By default the first open step of the plan")] | None = None
    notes: Annotated[tuple[Words, ...], Meta(max_length=20, description="More for HANDOFF.md")] = ()
    history: Annotated[bool, Meta(description="Whether the conversation goes along")] = True
    include: Annotated[tuple[Argument, ...], Meta(description="Paths or globs to send despite a secret")] = ()
    exclude: Annotated[tuple[Argument, ...], Meta(description="Paths or globs to leave behind")] = ()
    base: Annotated[Argument, Meta(description="A commit that the receiver has")] | None = None
    all_commits: Annotated[bool, Meta(description="Assume that the receiver has none")] = False
    wait: Annotated[float, Meta(ge=0, le=86_400, description="Seconds, for a running turn to end")] = 5
    check: Check | None = None


class NewResume(NewOptions, frozen=True, kw_only=True, omit_defaults=True):
    """Where to resume a handoff. Give one of `workspace` and `repository`."""

    agent: (
        Annotated[AgentName, Meta(description="By default the handoff's. Another starts a new thread")]
        | UnsetType
    ) = UNSET  # type: ignore[assignment]
    workspace: Annotated[str, Meta(description="A clone on the server's machine")] | None = None
    repository: Annotated[str, Meta(description="A git URL, to resume in the session's own clone")] | None = (
        None
    )
    name: SessionName | None = None
    fresh: Annotated[bool, Meta(description="Start a new thread from HANDOFF.md")] = False
    branch: Annotated[Argument, Meta(description="Instead of the handoff's own")] | None = None
    check: Check | None = None


class Change(Struct, frozen=True):
    path: str
    # As in `git status --short`.
    status: str
    author: Author

    @property
    def wording(self) -> str:
        if self.status == "??":
            return "untracked"
        if "U" in self.status or self.status in ("AA", "DD"):
            return "in conflict"
        sides = zip(self.status, ("staged", "not staged"), strict=False)
        return ", ".join(f"{_CHANGES.get(code, 'changed')} ({side})" for code, side in sides if code != " ")


class Commit(Struct, frozen=True):
    id: str
    subject: str


class LeftOut(Struct, frozen=True):
    path: str
    reason: str


class Suspect(Struct, frozen=True):
    """A likely secret. The value is never repeated."""

    path: str
    reason: str


class Origin(Struct, frozen=True):
    id: str
    name: str | None
    model: str | None
    effort: str | None
    turns: int
    agent: AgentName = CODEX


class Contents(Struct, frozen=True, kw_only=True):
    """What a handoff holds."""

    created_at: str
    turnkeeper_version: str
    # None for a folder that was handed off by itself.
    session: Origin | None
    # Whether the journal and the rollouts are there.
    history: bool
    goal: str | None
    repository: bool
    branch: str | None
    head: str | None
    bases: list[str]
    commits: list[Commit]
    changes: list[Change]
    left_out: list[LeftOut]
    check: CheckResult | None = None


class Summary(Struct, frozen=True):
    contents: Contents
    unpacked_bytes: int
    brief: Annotated[str, Meta(description="HANDOFF.md")]
    # Only in a preview: each of these would stop the handoff.
    secrets: list[Suspect] = []


class Upload(Struct, frozen=True):
    id: str
    summary: Summary


class Resumed(Struct, frozen=True):
    session: Session
    contents: Contents
    same_thread: bool
    # Paths that `git status` shows otherwise than where the handoff was made.
    status_differs: list[str]
    check: CheckResult | None
