"""The content of `report.json`."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.sessions import Ending, Usage
from turnkeeper.evals.scoring.claims import Claim
from turnkeeper.evals.scoring.ledger import Entry
from turnkeeper.evals.scoring.violations import Code, Violation

VERSION = 1

Mode = Literal["scripted", "probe", "live"]
Transport = Literal["app-server", "exec"]
Status = Literal["passed", "failed", "error", "blocked"]

MEANINGS: dict[Mode, str] = {
    "scripted": "Scripted answers: this tests the scenarios and Codex, and says nothing about any model.",
    "probe": "No call to a provider was completed: this says nothing about any model.",
    "live": "Live: a real provider answered.",
}


class Hashes(Struct, frozen=True, kw_only=True):
    scenarios: dict[str, str]
    scripts: str
    harness: str
    skills: str
    codex: str
    config: str


class CatalogueChange(Struct, frozen=True, kw_only=True):
    tool_mode_before: str
    before: str
    after: str


class Setup(Struct, frozen=True, kw_only=True):
    """All that can bear on a result. Runs with equal setups are repeats of each other."""

    mode: Mode
    model: str | None
    effort: str | None
    provider: str | None
    script: str | None
    codex_version: str
    tool_mode: str
    catalogue: CatalogueChange | None
    transport: Transport
    hashes: Hashes
    agent: str = "codex"
    # None for Codex.
    agent_version: str | None = None


class Line(Struct, frozen=True):
    """One line of a transcript."""

    speaker: str
    kind: Literal["task", "steer", "message", "reasoning", "tool", "notice"]
    text: str


class Trial(Struct, kw_only=True):
    id: str
    scenario: str
    script: str | None
    repeat: int
    status: Status
    passed: bool = False
    # None if the scorer never had a finished turn to judge.
    task_passed: bool | None = None
    violations: list[Violation] = []
    # The violations that a bad script is meant to show, and did not.
    not_shown: list[Code] = []
    blocked: str | None = None
    evidence: Mode = "probe"
    transport: Transport = "app-server"
    model: str | None = None
    effort: str | None = None
    turns: list[Ending] = []
    claim: Claim | None = None
    model_calls: int = 0
    usage: Usage | None = None
    seconds: float = 0
    # Of a probe: how the model gets to each tool.
    tools: dict[str, str] = {}
    ledger: list[Entry] = []
    transcript: list[Line] = []

    @property
    def judged(self) -> bool:
        return self.status in ("passed", "failed")


class Rate(Struct, frozen=True, kw_only=True):
    passed: int
    failed: int
    errors: int
    blocked: int
    # Of the trials that were judged; None if there were none.
    pass_rate: float | None
    interval: tuple[float, float] | None
    # By k.
    pass_at_k: dict[int, float]
    pass_all_k: dict[int, float]


class Report(Struct, kw_only=True):
    version: int
    evidence: Mode
    meaning: str
    complete: bool
    planned: int
    created_at: str
    turnkeeper_version: str
    setup: Setup
    total: Rate
    scenarios: dict[str, Rate]
    trials: list[Trial]

    @property
    def succeeded(self) -> bool:
        return self.complete and self.total.passed > 0 and not (self.total.failed or self.total.errors)


class _Versioned(Struct):
    version: int


def read_report(path: Path) -> Report:
    """Read a report. `path` is a run's folder, or its report."""
    file = path / "report.json" if path.is_dir() else path
    try:
        text = file.read_text(encoding="utf-8-sig")
        if (version := msgspec.json.decode(text, type=_Versioned).version) != VERSION:
            raise ValueError(f"its version is {version}, and this Turnkeeper reads {VERSION}")
        return msgspec.json.decode(text, type=Report)
    except (OSError, ValueError, RecursionError) as error:
        raise TurnkeeperError.of("report_invalid", f"{file}: {error}") from error
