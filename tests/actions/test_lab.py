"""Runs the walk-through in examples/lab/README.md as it is written."""

import re
import shlex
import shutil
import subprocess
import sys

from support import ROOT, homes

from turnkeeper.testing import Rig

LAB = ROOT / "examples" / "lab"


def walk_through():
    for block in re.findall(r"```console\n(.*?)```", (LAB / "README.md").read_text("utf-8"), re.DOTALL):
        for step in block.split("$ ")[1:]:
            command, *lines = step.splitlines()
            status = re.fullmatch(r"\[exit (\d)\]", lines[-1]) if lines else None
            yield shlex.split(command), lines[:-1] if status else lines, int(status[1]) if status else 0


def test_the_walk_through_does_what_it_says_with_no_codex_installed(tmp_path):
    start = [sys.executable, LAB / "service.py", "--port", "0"]
    with (
        Rig(tmp_path / "rig", "http://127.0.0.1:0") as rig,
        subprocess.Popen(start, stdout=subprocess.PIPE, text=True) as service,
    ):
        try:
            rig.env["LAB_API_URL"] = service.stdout.readline().strip().partition("=")[2]
            rig.env["TURNKEEPER_CODEX"] = str(tmp_path / "no-codex")
            shutil.copytree(LAB / "actions", rig.data / "actions")
            steps = list(walk_through())
            for (program, *arguments), lines, status in steps:
                if program == "kill":
                    service.terminate()
                    service.wait()
                    continue
                done = rig.cli(*arguments)
                assert done.returncode == status, (arguments, done.stderr)
                for line in lines:
                    assert line in (done.stderr if status else done.stdout)
        finally:
            service.terminate()
    assert (len(steps), homes(rig)) == (13, [])
