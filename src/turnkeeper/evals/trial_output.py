"""How a trial's turns went, whichever way Codex was run."""

from dataclasses import dataclass, field

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event, select_payloads
from turnkeeper.evals.history import History
from turnkeeper.evals.scenario import Budget
from turnkeeper.evals.scoring.violations import Violation


@dataclass
class TrialOutput:
    events: list[Event] = field(default_factory=list)
    histories: list[History] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)

    @property
    def endings(self) -> list[p.TurnEnded]:
        return select_payloads(self.events, p.TurnEnded)


def past_cap(budget: Budget) -> Violation:
    return Violation("output_past_cap", f"Codex put out more than {budget.output_bytes:,} bytes.")


def malformed(line: bytes) -> Violation:
    return Violation("malformed_frame", f"Codex wrote {line.decode(errors='replace')!r}.")
