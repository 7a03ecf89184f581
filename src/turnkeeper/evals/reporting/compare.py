"""Paired differences between two runs that differ in one thing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.evals.reporting.report import MEANINGS, VERSION, Mode, Report, Setup, Trial
from turnkeeper.evals.reporting.statistics import paired_interval

Pair = tuple[Trial, Trial]

# A change to these moves the yardstick, so it is never taken for the thing compared unless it is named.
_YARDSTICKS = ("scenarios", "harness")


class Difference(Struct, frozen=True, kw_only=True):
    pairs: int
    rate_a: float
    rate_b: float
    # Pairs that only B passed, and that only A did.
    gained: int
    lost: int
    difference: float
    interval: tuple[float, float]

    @property
    def verdict(self) -> str:
        low, high = self.interval
        return "worse" if high < 0 else "better" if low > 0 else "not shown to differ"


class Comparison(Struct, frozen=True, kw_only=True):
    version: int
    evidence: Mode
    meaning: str
    # Each thing that differs, in A and in B.
    compared: dict[str, tuple[Any, Any]]
    verdict: str
    total: Difference
    scenarios: dict[str, Difference]
    # Trials with no judged counterpart.
    unpaired: int
    # Those of them that A judged, and that could not run in B, or were blocked there.
    unjudged_in_b: int

    @property
    def may_be_worse(self) -> bool:
        """Whether run B is worse, or has trials that could not run.

        A Codex that crashes loses no pair, and must not pass for one that is as good.
        """
        return self.verdict == "worse" or self.unjudged_in_b > 0


def _list_factors(setup: Setup) -> dict[str, Any]:
    hashes = setup.hashes
    return {
        "mode": setup.mode,
        "agent": " ".join(filter(None, (setup.agent, setup.agent_version))),
        "model": setup.model,
        "effort": setup.effort,
        "provider": setup.provider,
        "script": setup.script and f"{setup.script} ({hashes.scripts[:12]})",
        "codex": f"{setup.codex_version} ({hashes.codex[:12]})",
        "config": hashes.config,
        "skills": hashes.skills,
        "tool-mode": setup.tool_mode,
        "transport": setup.transport,
        "scenarios": hashes.scenarios,
        "harness": hashes.harness,
    }


def find_differences(first: Setup, second: Setup) -> dict[str, tuple[Any, Any]]:
    ours = _list_factors(first)
    theirs = _list_factors(second)
    return {name: (value, theirs[name]) for name, value in ours.items() if value != theirs[name]}


def compare(a: Report, b: Report, vary: Collection[str] = ()) -> Comparison:
    """Compare two runs, trial by trial.

    With no `vary`, the thing compared is the one in which the runs differ.
    """
    if a.evidence != b.evidence or a.setup.mode != b.setup.mode:
        raise _refusal(
            f"One run's evidence is {a.evidence} and the other's {b.evidence}.", "Compare like with like."
        )
    if unknown := sorted({*vary} - _list_factors(a.setup).keys()):
        raise _refusal(
            f"{unknown[0]!r} is not one of {', '.join(_list_factors(a.setup))}.", "Correct --vary."
        )
    if not (a.complete and b.complete):
        raise _refusal("A run was interrupted.", "Run the same command again to finish it.")
    differing = find_differences(a.setup, b.setup)
    # Each agent brings its own.
    implied = ("model", "provider", "effort") if a.setup.agent != b.setup.agent else ()
    besides = [name for name in differing if name not in (*vary, *implied)]
    if len(besides) > (0 if vary else 1) or {*besides} & {*_YARDSTICKS}:
        raise _refusal(f"The runs differ in {', '.join(differing)}.")
    first = _group_by_scenario(a)
    second = _group_by_scenario(b)
    matched = {name: [*zip(trials, second[name], strict=False)] for name, trials in first.items()}
    scenarios = {name: [(x, y) for x, y in both if x.judged and y.judged] for name, both in matched.items()}
    pairs = [pair for pairs in scenarios.values() for pair in pairs]
    if not pairs:
        raise _refusal("No scenario was judged in both runs.", "See each report for what could not run.")
    total = _compute_difference(pairs)
    return Comparison(
        version=VERSION,
        evidence=a.evidence,
        meaning=MEANINGS[a.evidence],
        compared=differing,
        verdict=total.verdict,
        total=total,
        scenarios={name: _compute_difference(pairs) for name, pairs in scenarios.items() if pairs},
        unpaired=len(a.trials) + len(b.trials) - 2 * len(pairs),
        unjudged_in_b=sum(x.judged and not y.judged for both in matched.values() for x, y in both),
    )


def _refusal(detail: str, hint: str | None = None) -> TurnkeeperError:
    return TurnkeeperError.of("runs_not_comparable", detail, hint=hint)


def _group_by_scenario(report: Report) -> defaultdict[str, list[Trial]]:
    scenarios = defaultdict(list)
    for trial in report.trials:
        scenarios[trial.scenario].append(trial)
    return scenarios


def _compute_difference(pairs: Sequence[Pair]) -> Difference:
    gained = sum(y.passed and not x.passed for x, y in pairs)
    lost = sum(x.passed and not y.passed for x, y in pairs)
    return Difference(
        pairs=len(pairs),
        rate_a=sum(x.passed for x, _ in pairs) / len(pairs),
        rate_b=sum(y.passed for _, y in pairs) / len(pairs),
        gained=gained,
        lost=lost,
        difference=(gained - lost) / len(pairs),
        interval=paired_interval(gained, lost, len(pairs)),
    )
