"""The real Codex, in its real sandbox, fixing a failing test. Only the model is scripted."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from turnkeeper.cli.attach import follow_turn
from turnkeeper.cli.output import note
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
_FIX = """\
*** Update File: stats.py
@@
     middle = len(ordered) // 2
+    if len(ordered) % 2 == 0:
+        return (ordered[middle - 1] + ordered[middle]) / 2
     return ordered[middle]
"""
_RUN_TESTS = [Path(sys.executable).name, "-B", "-m", "unittest", "-q"]


def _say_slowly(text: str) -> Step:
    return say(*(f"{word} " for word in text.split()[:-1]), text.split()[-1], delay=0.03)


def run_demo(*, as_json: bool) -> int:
    note("This is the real Codex in a scratch repository, with a SCRIPTED model: its answers are fixed.")
    with (
        tempfile.TemporaryDirectory(prefix="turnkeeper-demo-") as scratch,
        ScriptedModel() as model,
        Rig(Path(scratch), model.url) as rig,
    ):
        (rig.workspace / "stats.py").write_text(_CODE)
        (rig.workspace / "test_stats.py").write_text(_TEST)
        model.script(
            together(_say_slowly("I will run the tests first."), shell(shlex.join(_RUN_TESTS))),
            together(
                _say_slowly("With an even count, the median lies between the two middle values."), patch(_FIX)
            ),
            shell(shlex.join(_RUN_TESTS)),
            _say_slowly("`median` now averages the two middle values of an even count. Both tests pass."),
        )
        client = rig.client
        note('$ turnkeeper run -s fix "make the tests pass"')
        turn = client.send(client.create_session(rig.workspace, "fix").id, "make the tests pass")
        status = follow_turn(client, turn, detach=False, as_json=as_json)
        # The script says that they pass whatever happened, so look for ourselves.
        passed = (
            subprocess.run(_RUN_TESTS, cwd=rig.workspace, env=rig.env, capture_output=True).returncode == 0
        )
    if status == 0 and passed:
        note('Checked: the tests pass. With your own Codex login, try: turnkeeper run -s NAME "a task"')
        return 0
    note("The tests still fail. `turnkeeper doctor` shows whether Codex's sandbox can start here.")
    return 1
