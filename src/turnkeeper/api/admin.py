"""The bodies and answers of the operator's routes: reports, clean-up, Kafka, diagnosis and readiness."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from turnkeeper.api.errors import Problem
from turnkeeper.api.sessions import Body, SessionState


class ReportedTurn(Struct, kw_only=True):
    number: int
    status: str = "queued"
    queued_at: str
    started_at: str | None = None
    ended_at: str | None = None
    error_code: str | None = None
    error_excerpt: str | None = None


class ReportedAction(Struct, frozen=True):
    kind: str
    time: str
    exit_code: int | None


class Retries(Struct):
    """Over the whole session."""

    # Those that Codex announced.
    automatic: int | None = 0
    # Turns sent after one that had gone wrong, and those of them that repeated its prompt.
    manual: int = 0
    manual_with_same_prompt: int = 0


class Activity(Struct, frozen=True, kw_only=True):
    state: SessionState
    running_turn: int | None
    queued_turns: int
    tools: int
    agents: int
    # Codex and all that it started.
    processes: int | None


class Report(Struct, frozen=True, kw_only=True):
    """A support report. A null is something that was not collected."""

    schema: Literal["turnkeeper.report.v1"] = "turnkeeper.report.v1"
    written_at: str
    turnkeeper_version: str
    turns: int
    # The latest that went wrong, or else the latest.
    turn: ReportedTurn | None
    # Whether that turn ran elsewhere, and came here by import or handoff.
    inherited: bool
    codex_version: str | None
    platform: str | None
    model: str | None
    last_action: ReportedAction | None
    retries: Retries
    now: Activity
    not_collected: list[str]
    ids: dict[str, str] | None
    text: str = ""


GarbageKind = Literal[
    "home",
    "processes",
    "session_folder",
    "handoff",
    "regenerable",
    "worktree",
    "checkpoints",
    "temporary",
    "history",
    "task",
    "trash",
    "duplicates",
]


class CleanUpRequest(Body, frozen=True):
    dry_run: bool = False
    idle: Annotated[float, Meta(ge=0, description="Leave sessions used in the last so many seconds")] = 0


class Removed(Struct, frozen=True):
    kind: GarbageKind
    path: str
    session_id: str | None
    bytes: int


class Kept(Struct, frozen=True):
    kind: GarbageKind
    path: str
    session_id: str | None
    reason: str
    # Removing it was tried, and went wrong.
    failed: bool = False


class CleanUp(Struct, frozen=True):
    dry_run: bool
    bytes: int
    removed: list[Removed]
    kept: list[Kept]


class DiskUse(Struct, frozen=True):
    free_bytes: int
    total_bytes: int
    used_bytes: int
    parts: dict[str, int]


class KafkaStatus(Struct, frozen=True, kw_only=True):
    enabled: bool
    frames_topic: str
    events_topic: str
    # Journal records that no broker has acknowledged.
    lag: int = 0
    sessions_behind: int = 0
    oldest_seconds: float | None = None
    error: str | None = None


Check = Literal[
    "codex",
    "codex_on_path",
    "resume",
    "fork",
    "review",
    "config",
    "login",
    "handshake",
    "sandbox",
    "deny_rule",
    "skills",
    "agents",
    "workspace",
    "disk",
    "sqlite",
    "processes",
    "git",
    "git_root",
    "git_branch",
    "git_state",
]
CHECKS: tuple[Check, ...] = get_args(Check)

# From best to worst.
Health = Literal["clean", "warning", "unknown", "problem"]
Fault = Literal["not_run", "not_found", "timeout", "undecodable"]

MAX_OUTPUT = 16_000
Output = Annotated[str, Meta(max_length=MAX_OUTPUT)]


class Observation(Struct, frozen=True, forbid_unknown_fields=True):
    """One check's command and its result. With a `fault` there is no result to trust."""

    check: Check
    command: Output
    exit_code: int | None
    stdout: Output = ""
    stderr: Output = ""
    fault: Fault | None = None


class Finding(Struct, frozen=True, forbid_unknown_fields=True):
    check: Check
    state: Health
    summary: str
    fix: str | None = None
    warnings: list[str] = []


class Diagnosis(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    schema: Literal["turnkeeper.doctor.v1"]
    label: Literal["real", "synthetic"]
    time: str | None = None
    turnkeeper: str | None = None
    platform: str | None = None
    state: Health = "unknown"
    findings: list[Finding] = []
    evidence: list[Observation]

    @property
    def healthy(self) -> bool:
        return self.state in ("clean", "warning")


class RunnerReadiness(Struct, frozen=True, kw_only=True):
    name: str
    state: Literal["ready", "blocked"]
    keeps_thread: bool
    has_tools: bool
    can_write: bool
    blockers: list[Problem]


class Readiness(Struct, frozen=True):
    runners: list[RunnerReadiness]
