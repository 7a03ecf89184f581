"""What `doctor` saw, and what it made of it. Findings are derived from evidence and nothing else."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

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
    "workspace",
    "disk",
    "processes",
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
