"""Runs an evaluation, with progress on stderr and the results on stdout."""

import os
import sys
from contextlib import redirect_stdout
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from turnkeeper.cli.output import report
from turnkeeper.cli.render.scoreboard import format_report, format_trial
from turnkeeper.evals.plan import Plan, Request, make_plan
from turnkeeper.evals.reporting.report import Report, Trial
from turnkeeper.evals.run import run
from turnkeeper.formatting import escape_controls

_STYLES = {"passed": "green", "failed": "red", "error": "yellow", "blocked": "yellow"}


def evaluate(request: dict[str, Any], *, as_json: bool, kept: bool = True) -> int:
    # What a world prints must not get into the results.
    with redirect_stdout(sys.stderr):
        plan = make_plan(Request(**request), os.environ)
        result = _run_with_progress(plan)
    report(result, format_report(result, plan.request.output if kept else None), as_json=as_json)
    return int(not result.succeeded)


def _run_with_progress(plan: Plan) -> Report:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if plan.provider:
        console.print(escape_controls(f"Calling {plan.setup.model} at {plan.setup.provider}."), style="dim")
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=len(plan.attempts))
        total = len(plan.attempts)
        done = 0

        def tell(trial: Trial, resumed: bool) -> None:
            nonlocal done
            done += 1
            progress.advance(bar)
            line = f"[{done}/{total}] {format_trial(trial)}{' (from the earlier run)' if resumed else ''}"
            console.print(escape_controls(line), style=_STYLES[trial.status])

        return run(plan, tell)
