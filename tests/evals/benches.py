"""Runs evaluations in this process, as a user with a scratch home."""

import os
from contextlib import contextmanager
from unittest import mock

from turnkeeper.evals.plan import Request, make_plan
from turnkeeper.evals.run import run

WORLD = '''
from pathlib import Path

from turnkeeper.evals import Refused, World


class Till(World):
    coins: int = 0
    notes: dict[int, str] = {}

    def count(self) -> int:
        """How many coins there are."""
        return self.coins

    def add(self, coins: int) -> int:
        """Put coins in."""
        if coins < 0:
            raise Refused("Nothing can be taken out.")
        self.coins += coins
        return self.coins

    def jam(self) -> None:
        raise SystemExit("a bug")

    def rewrite(self, path: str) -> None:
        Path(path).write_text(Path(path).read_text())
'''

COUNT = """
task = "How many coins are in the till?"
world = "till.py:Till"
state.coins = 41
state.notes.5 = "torn"
expect.answer = 41
scripts.good.steps = [{ call = "count" }, { claim = "done", answer = 41 }]
"""


def suite(root, **scenarios):
    folder = root / "suite"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "till.py").write_text(WORLD)
    for name, text in scenarios.items():
        (folder / f"{name}.toml").write_text(text)
    return folder


def shell_of(root, **variables):
    (root / "home/.codex").mkdir(parents=True, exist_ok=True)
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    return {**kept, "HOME": str(root / "home"), **variables}


@contextmanager
def as_user(root, **variables):
    with mock.patch.dict(os.environ, shell_of(root, **variables), clear=True):
        yield dict(os.environ)


def evaluate(root, target, *, variables=None, output="out", **request):
    with as_user(root, **variables or {}) as environ:
        return run(make_plan(Request(suites=[str(target)], output=root / output, **request), environ))


def by_name(report):
    return {trial.scenario: trial for trial in report.trials}


def codes(trial):
    return {violation.code for violation in trial.violations}
