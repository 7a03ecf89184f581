"""An evaluation's results, as text."""

from collections.abc import Iterator
from pathlib import Path

from turnkeeper.cli.output import format_table, shorten_to_line
from turnkeeper.evals.reporting.compare import Comparison, Difference
from turnkeeper.evals.reporting.report import Rate, Report, Trial
from turnkeeper.evals.reporting.statistics import percent

_WORDS = {"error": "could not run"}
_WIDTH = 240


def format_trial(trial: Trial) -> str:
    codes = ", ".join(dict.fromkeys(violation.code for violation in trial.violations))
    return f"{trial.id}: {_WORDS.get(trial.status, trial.status)}{f' ({codes})' if codes else ''}"


def _format_rate(name: str, rate: Rate) -> list[str]:
    aside = f"{rate.errors} could not run " if rate.errors else ""
    if rate.blocked:
        aside += f"{rate.blocked} blocked"
    if rate.pass_rate is None or rate.interval is None:
        return [name, "", "", "", "", aside]
    k = max(rate.pass_at_k)
    (low, high) = rate.interval
    return [
        name,
        f"{rate.passed}/{rate.passed + rate.failed}",
        f"{percent(rate.pass_rate)} ({percent(low)} to {percent(high)})",
        f"{percent(rate.pass_at_k[k])} (k={k})",
        percent(rate.pass_all_k[k]),
        aside,
    ]


def _list_findings(trial: Trial) -> Iterator[str]:
    if trial.blocked:
        yield f"blocked: {trial.blocked}"
    yield from (f"{violation.code}: {violation.detail}" for violation in trial.violations)
    yield from (f"the script is meant to show {code}, and did not" for code in trial.not_shown)
    for way in dict.fromkeys(trial.tools.values()):
        yield f"{way}: {', '.join(name for name in trial.tools if trial.tools[name] == way)}"


def format_report(report: Report, folder: Path | None) -> str:
    found: dict[str, dict[str, None]] = {}
    for trial in report.trials:
        name = ".".join(filter(None, (trial.scenario, None if trial.blocked else trial.script)))
        found.setdefault(name, {}).update(dict.fromkeys(_list_findings(trial)))
    lines = []
    for name, findings in found.items():
        lines += (
            [name, *(f"  {shorten_to_line(finding, _WIDTH)}" for finding in findings), ""] if findings else []
        )
    rows = [_format_rate(name, rate) for name, rate in (*report.scenarios.items(), ("all", report.total))]
    lines += [
        format_table(["SCENARIO", "PASSED", "RATE (95%)", "PASS@K", "PASS^K", "NOT JUDGED"], rows),
        "",
        report.meaning,
    ]
    if not report.complete:
        lines.append(
            f"Interrupted after {len(report.trials)} of {report.planned} trials; the same command goes on."
        )
    return "\n".join([*lines, f"See {folder / 'report.html'}"] if folder else lines)


def _format_difference(name: str, found: Difference) -> list[str]:
    low, high = found.interval
    change = f"{percent(found.difference, '+')} ({percent(low, '+')} to {percent(high, '+')})"
    return [name, str(found.pairs), percent(found.rate_a), percent(found.rate_b), change]


def format_comparison(comparison: Comparison) -> str:
    compared = comparison.compared.items()
    lines = [
        f"{name}: {shorten_to_line(str(a), 40)} -> {shorten_to_line(str(b), 40)}" for name, (a, b) in compared
    ]
    differences = (*comparison.scenarios.items(), ("all", comparison.total))
    rows = [_format_difference(name, found) for name, found in differences]
    lines = lines or ["The runs have the same setup."]
    lines += [
        "",
        format_table(["SCENARIO", "PAIRS", "A", "B", "B - A (95%)"], rows),
        "",
        f"B is {comparison.verdict}.",
    ]
    if comparison.unpaired:
        lines.append(f"{comparison.unpaired} trials have no judged counterpart, and are left out.")
    if comparison.unjudged_in_b:
        lines.append(
            f"B could not run {comparison.unjudged_in_b} that A did, so it may be worse than it looks."
        )
    return "\n".join([*lines, comparison.meaning])
