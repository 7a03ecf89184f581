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
    "scripted": "Scripted answers: this tests the scenarios and the agent, and says nothing about any model.",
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
    """One run of one scenario."""

    id: str
    """Its name in the run."""
    scenario: str
    """The scenario's name."""
    script: str | None
    """The script that was played, if any."""
    repeat: int
    """Which of the scenario's trials it is."""
    status: Status
    """The verdict."""
    passed: bool = False
    """Whether every turn completed with no violation of any kind."""
    task_passed: bool | None = None
    """Whether the scorer found no violation of the task. Null if there was nothing to score."""
    violations: list[Violation] = []
    """Each has a `code`, a `detail`, and the number of the ledger's `entry` that shows it."""
    not_shown: list[Code] = []
    """The violations that a bad script is meant to show, and did not."""
    blocked: str | None = None
    """The evidence that it cannot run here."""
    evidence: Mode = "probe"
    """What answered in this trial."""
    transport: Transport = "app-server"
    """How Codex was run."""
    model: str | None = None
    """The model."""
    effort: str | None = None
    """The reasoning effort."""
    turns: list[Ending] = []
    """How each turn ended."""
    claim: Claim | None = None
    """What the agent claimed."""
    model_calls: int = 0
    """Calls to the model."""
    usage: Usage | None = None
    """What the provider reported. Null for a script, or if any completed call lacked it."""
    seconds: float = 0
    """How long it took."""
    tools: dict[str, str] = {}
    """In a probe, how the model reaches each tool."""
    ledger: list[Entry] = []
    """Every call and its effects."""
    transcript: list[Line] = []
    """The conversation."""

    @property
    def judged(self) -> bool:
        return self.status in ("passed", "failed")


class Rate(Struct, frozen=True, kw_only=True):
    """How often trials passed."""

    passed: int
    """Trials that passed."""
    failed: int
    """Trials that failed."""
    errors: int
    """Trials that could not run."""
    blocked: int
    """Trials that were blocked."""
    pass_rate: float | None
    """Among those that passed or failed. Null if there were none."""
    interval: tuple[float, float] | None
    """Its 95% Clopper-Pearson interval."""
    pass_at_k: dict[int, float]
    """For each k, the chance that one of k trials passes."""
    pass_all_k: dict[int, float]
    """For each k, the chance that all of k trials pass (pass^k)."""


class Report(Struct, kw_only=True):
    """The whole of `report.json`."""

    version: int
    """The version of this format, which is 1."""
    evidence: Mode
    """What answered in place of a model, if anything."""
    meaning: str
    """`evidence`, as a sentence."""
    complete: bool
    """Whether every planned trial has run."""
    planned: int
    """How many trials were planned."""
    created_at: str
    """When it was written."""
    turnkeeper_version: str
    """What wrote it."""
    setup: Setup
    """The agent, model and provider, with `hashes` of the scenarios, scripts, harness, skills, Codex and
    config. After `--tool-mode direct`, `catalogue` has the hash of the model's entry before and after its
    `tool_mode` changed.
    """
    total: Rate
    """The rate over all scenarios."""
    scenarios: dict[str, Rate]
    """The rate of each scenario."""
    trials: list[Trial]
    """Every trial. Texts are cut to 8,000 characters after scoring."""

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
