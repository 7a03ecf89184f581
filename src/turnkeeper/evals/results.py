"""A run's folder. Each trial is saved as it ends, so an interrupted run can go on."""

import fcntl
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from turnkeeper import __version__
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.evals.plan import Plan
from turnkeeper.evals.reporting.compare import find_differences
from turnkeeper.evals.reporting.junit import render_junit
from turnkeeper.evals.reporting.page import render_page
from turnkeeper.evals.reporting.report import MEANINGS, VERSION, Mode, Report, Setup, Trial
from turnkeeper.evals.reporting.statistics import compute_rate
from turnkeeper.files import remove_tree, write_private

MARKER = "turnkeeper-run.json"
_OUTPUTS = ("report.json", "junit.xml", "report.html")


class _Run(msgspec.Struct):
    version: int
    setup: Setup


class Results:
    """The trials that a run's folder holds, and the reports made from them."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._folder = plan.request.output
        self.trials: dict[str, Trial] = {}

    def add(self, trial: Trial) -> None:
        write_private(self._file(trial.id), msgspec.json.encode(trial))
        self.trials[trial.id] = trial

    def publish(self) -> Report:
        report = self._build_report()
        encoded = msgspec.json.format(msgspec.json.encode(report)) + b"\n"
        for name, content in zip(
            _OUTPUTS, (encoded, render_junit(report), render_page(report).encode()), strict=True
        ):
            write_private(self._folder / name, content)
            # CI often collects them as another user.
            (self._folder / name).chmod(0o644)
        return report

    def resume(self) -> None:
        """Take up the trials that an earlier run judged. Those that could not run get another chance."""
        marker = self._folder / MARKER
        run = _Run(VERSION, self._plan.setup)
        if not marker.exists():
            if any(self._folder.iterdir()):
                raise _taken(f"{self._folder} has files that are not a run's.", "Name a new or empty folder.")
        elif self._plan.request.overwrite:
            remove_tree(self._folder / "trials")
        elif differing := _describe_differences(marker, run):
            raise _taken(f"{self._folder} holds a run that differs in {differing}.")
        for name in _OUTPUTS:
            (self._folder / name).unlink(missing_ok=True)
        write_private(marker, msgspec.json.encode(run))
        for attempt in self._plan.attempts:
            try:
                trial = msgspec.json.decode(self._file(attempt.id).read_bytes(), type=Trial)
            except (FileNotFoundError, msgspec.DecodeError):
                continue
            if trial.judged:
                self.trials[trial.id] = trial

    def _file(self, trial_id: str) -> Path:
        return self._folder / "trials" / f"{trial_id}.json"

    def _build_report(self) -> Report:
        plan = self._plan
        by_scenario: defaultdict[str, list[Trial]] = defaultdict(list)
        for attempt in plan.attempts:
            if attempt.id in self.trials:
                by_scenario[attempt.case.name].append(self.trials[attempt.id])
        scenarios = {case.name: by_scenario[case.name] for case in plan.cases}
        evidence = self._evidence()
        return Report(
            version=VERSION,
            evidence=evidence,
            meaning=MEANINGS[evidence],
            complete=len(self.trials) == len(plan.attempts),
            planned=len(plan.attempts),
            created_at=format_timestamp(time.time()),
            turnkeeper_version=__version__,
            setup=plan.setup,
            total=compute_rate(list(scenarios.values())),
            scenarios={name: compute_rate([trials]) for name, trials in scenarios.items()},
            trials=[trial for trials in scenarios.values() for trial in trials],
        )

    def _evidence(self) -> Mode:
        if self._plan.setup.mode != "live":
            return self._plan.setup.mode
        kinds = {trial.evidence for trial in self.trials.values() if trial.status != "blocked"}
        return "scripted" if "scripted" in kinds else "live" if "live" in kinds else "probe"


def _taken(detail: str, hint: str | None = None) -> TurnkeeperError:
    return TurnkeeperError.of("output_taken", detail, hint=hint)


def _describe_differences(marker: Path, run: _Run) -> str:
    try:
        earlier = msgspec.json.decode(marker.read_bytes(), type=_Run)
    except msgspec.DecodeError:
        return "its format"
    return (
        "its format"
        if earlier.version != run.version
        else ", ".join(find_differences(earlier.setup, run.setup))
    )


@contextmanager
def open_results(plan: Plan) -> Iterator[Results]:
    folder = plan.request.output
    if source := next((s for case in plan.cases for s in case.sources if folder.is_relative_to(s)), None):
        raise _taken(f"{folder} is inside {source}, which trials are made from.", "Name a folder outside it.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise _taken(f"{folder} cannot be made: {error}", "Name another folder.") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(
                f"Another run is writing to {folder}.", "Wait for it, or name another folder."
            ) from None
        results = Results(plan)
        results.resume()
        yield results
    finally:
        os.close(descriptor)
