"""The real Codex and sandbox, at a task whose first attempt fails its check. Only the model is scripted."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from turnkeeper.api.options import OptionChanges
from turnkeeper.api.tasks import Task
from turnkeeper.cli.attach import follow_turn
from turnkeeper.cli.output import note, report
from turnkeeper.cli.render.tasks import format_result
from turnkeeper.client import Client
from turnkeeper.codex.sandbox_plan import uses_bubblewrap
from turnkeeper.settings import load_settings
from turnkeeper.testing import Rig, ScriptedModel, Step, patch, say, shell, together

_CODE = """\
def median(numbers):
    ordered = sorted(numbers)
    middle = len(ordered) // 2
    return ordered[middle]
"""
_TEST = """\
import unittest

from stats import median


class MedianTest(unittest.TestCase):
    def test_odd_count(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even_count(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
"""
_WRONG_FIX = """\
*** Update File: stats.py
@@
     middle = len(ordered) // 2
+    if len(ordered) % 2 == 0:
+        return (ordered[middle - 1] + ordered[middle]) // 2
     return ordered[middle]
"""
_FIX = """\
*** Update File: stats.py
@@
-        return (ordered[middle - 1] + ordered[middle]) // 2
+        return (ordered[middle - 1] + ordered[middle]) / 2
"""
_POLL_SECONDS = 0.1
_RUN_TESTS = [Path(sys.executable).name, "-B", "-m", "unittest", "-q"]


def _say_slowly(text: str) -> Step:
    return say(*(f"{word} " for word in text.split()[:-1]), text.split()[-1], delay=0.03)


def run_demo(*, as_json: bool) -> int:
    note("This is the real Codex in a scratch repository, with a SCRIPTED model: its answers are fixed.")
    check = shlex.join(_RUN_TESTS)
    with (
        tempfile.TemporaryDirectory(prefix="turnkeeper-demo-") as scratch,
        ScriptedModel() as model,
        Rig(Path(scratch), model.url) as rig,
    ):
        (rig.workspace / "stats.py").write_text(_CODE)
        (rig.workspace / "test_stats.py").write_text(_TEST)
        rig.git("add", ".")
        rig.git("commit", "-qm", "Add median")
        model.script(
            together(_say_slowly("An even count has two middle values."), patch(_WRONG_FIX)),
            _say_slowly("`median` now averages the two middle values of an even count."),
            together(_say_slowly("The check is right: `//` drops the half."), patch(_FIX)),
            shell(check),
            _say_slowly("The average is no longer rounded down."),
        )
        options: OptionChanges = {}
        if not uses_bubblewrap(load_settings(rig.env)):
            note("A task cannot commit in this system's sandbox, so the script's commands run without one.")
            options["permissions"] = "full-access"
        client = rig.client
        note(f'$ turnkeeper task run -s fix --check "{check}" --protect "test_*" "make the tests pass"')
        task = client.create_task(
            "make the tests pass", rig.workspace, name="fix", check=check, protect=["test_*"], options=options
        )
        task = client.wait_for_task(task.id) if as_json else _follow(client, task)
        report(task, format_result(task), as_json=as_json)
        note("$ turnkeeper task land fix")
        note(client.land_task(task.id).message)
        # The script says that they pass whatever happened, so look for ourselves.
        tests = subprocess.run(_RUN_TESTS, cwd=rig.workspace, env=rig.env, capture_output=True)
    if task.status == "passed" and tests.returncode == 0:
        note('Checked: the tests pass. With your own Codex login: turnkeeper task run --check CMD "a task"')
        return 0
    note("The tests still fail. `turnkeeper doctor` shows whether Codex's sandbox can start here.")
    return 1


def _follow(client: Client, task: Task) -> Task:
    """Show each attempt's turn, and then its check."""
    shown = 0
    while not task.ended or shown < len(task.attempts):
        if shown == len(task.attempts):
            task = client.task(task.id, wait=_POLL_SECONDS)
            continue
        attempt = task.attempts[shown]
        note(f"\nAttempt {attempt.number}")
        follow_turn(
            client, client.turn(attempt.session_id, attempt.turn_id or ""), detach=False, as_json=False
        )
        while (attempt := task.attempts[shown]).outcome is None:
            task = client.task(task.id, wait=_POLL_SECONDS)
        if attempt.check and attempt.outcome == "failed":
            note(attempt.check.output.rstrip())
        note(f"Attempt {attempt.number}: {attempt.outcome}. {attempt.reason}")
        shown += 1
    return task
