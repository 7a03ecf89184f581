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
    # An agent's home, with its spool, skill folder and processes, once it is a minute old and no session,
    # spare or set-up command has it.
    "home",
    # Processes whose home has gone.
    "processes",
    # What a crash left of a session that was being made or removed. It goes an hour after `setup_timeout`, if
    # it has no rollout and no unsaved work.
    "session_folder",
    # A draft that a crash cut short, or an upload that was not resumed within three days.
    "handoff",
    # A folder such as `node_modules`, `.venv` or `__pycache__` in an idle session's worktree, if git ignores
    # all of it and it holds no repository. A `target` must be Cargo's, Maven's or sbt's, and a `venv` must
    # have a `pyvenv.cfg`.
    "regenerable",
    # A closed session's worktree, once its work is committed or applied. Its branch goes too, unless that has
    # unmerged commits.
    "worktree",
    # What `diff` and `undo` use, once the session is closed and has no worktree left. A seed goes once no
    # session uses it.
    "checkpoints",
    # A session's `/tmp`, `/var/tmp` and caches, if it is closed, or is asleep with over 64 KiB there.
    "temporary",
    # A whole session, after `retention_days`.
    "history",
    # A task that ended over `retention_days` ago and has no session left, or what a crash left of a task or a
    # trigger.
    "task",
    # An entry of the trash, after `trash_days`.
    "trash",
    # A second copy of equal content in checkpoints, which becomes a hard link.
    "duplicates",
]


class CleanUpRequest(Body, frozen=True):
    dry_run: Annotated[bool, Meta(description="Only list what would go")] = False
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
    # The version of the Codex that Turnkeeper runs is a tested one.
    "codex",
    # The same for the `codex` on PATH. One inside the workspace is not run, unless that is your home folder.
    "codex_on_path",
    # `codex resume` has a `--help`.
    "resume",
    # `codex fork` has a `--help`.
    "fork",
    # `codex review` has a `--help`.
    "review",
    # Your Codex `config.toml` can be read.
    "config",
    # The provider's key variable, `CODEX_API_KEY` or `auth.json` is there. It is not tried on the provider.
    "login",
    # A real `codex app-server` initialises and loads the config.
    "handshake",
    # A real command runs in a session's sandbox, on the back end in use, and Codex can connect to it.
    "sandbox",
    # That command can open a workspace file, but not a session's home, your `auth.json` and `config.toml`, or
    # `server.json`.
    "deny_rule",
    # Which skills Codex loads, and which it rejects.
    "skills",
    # Each other agent has its program and its key. Neither is tried. It warns only about an agent that
    # `config.toml` names.
    "agents",
    # The folder exists and can be written to.
    "workspace",
    # The data folder has free space. Below 2 GiB is a warning, and below 100 MiB a problem.
    "disk",
    # SQLite is 3.35 or newer, unless the database is PostgreSQL.
    "sqlite",
    # No dead Codex left processes behind, and no Codex runs without a server.
    "processes",
    # Git is 2.31 or newer.
    "git",
    # The folder is in a repository: `git rev-parse --show-toplevel`.
    "git_root",
    # It is on a branch: `git branch --show-current`.
    "git_branch",
    # What `git status --porcelain` shows. Uncommitted work inside a submodule is not looked at.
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
    """The check. Each may occur once."""
    command: Output
    """What was run or read."""
    exit_code: int | None
    """Null only beside a `fault`."""
    stdout: Output = ""
    """What it printed."""
    stderr: Output = ""
    """What it printed as errors."""
    fault: Fault | None = None
    """Why there is no result."""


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
