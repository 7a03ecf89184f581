"""Has the real Codex run everyday commands bare and under Turnkeeper. What works bare must work under us."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from parity.projects import PROJECTS
from support import folder_outside_tmp

from turnkeeper.codex.binary import find_codex
from turnkeeper.files import remove_tree
from turnkeeper.testing import Rig, ScriptedModel, call, say, shell

COMMANDS = tomllib.loads(Path(__file__).with_name("commands.toml").read_text())
SUBJECTS = ("bare", "in place", "worktree")
# Commands that fail under bare Codex show nothing, so enough must pass there.
LEAST_COMPARED = 40
# Differences that docs/isolation.md explains, by subject and the start of the command.
KNOWN = {("in place", "sleep 60 & ps")} if os.getuid() == 0 else set()
_IGNORED = ".venv\nnode_modules\nbuild\ndist\n__pycache__\n*.egg-info\n"
_WAIT = {"yield_time_ms": 30_000, "max_output_tokens": 500}


@dataclass
class Result:
    passed: bool
    output: str


class Typist(ScriptedModel):
    """A model that runs each command in turn, and waits for it to end."""

    def begin(self, commands):
        self.results = []
        self._commands = commands

    def next_step(self, request):
        if request.tool_outputs:
            last = request.tool_outputs[-1]
            heading = last.partition("Output:\n")[0]
            if running := re.search(r"running with session ID (\d+)", heading):
                return call("write_stdin", {"session_id": int(running[1]), "chars": "", **_WAIT})
            self.results.append(Result("exited with code 0\n" in heading, last))
        if len(self.results) == len(self._commands):
            return say("Done.")
        # A login shell would put the system's PATH in place of the activated one.
        return shell(self._commands[len(self.results)], login=False, **_WAIT)


def run_subject(subject, rig, folder):
    if subject == "bare":
        command = [str(find_codex(None)), "exec", "--sandbox", "workspace-write", "go"]
    else:
        command = rig.command(
            "run", "--approvals", "deny", *(["--worktree"] if subject == "worktree" else []), "go"
        )
    ran = subprocess.run(command, cwd=folder, env=rig.env, input="", capture_output=True, text=True)
    if ran.returncode:
        sys.exit(f"The turn failed ({subject}):\n{ran.stderr[-2000:]}")


def compare(name, root, model):
    """Return each subject's results. All start from the same files at the same path."""
    with Rig(root / name, model.url) as rig:
        folder = rig.home / "project"
        (downloads := rig.home / "downloads").mkdir()
        PROJECTS[name](folder, downloads)
        (folder / ".gitignore").write_text(_IGNORED)
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-q", "-m", "Start"]):
            rig.git(*arguments, cwd=folder)
        pristine = shutil.move(folder, rig.root / "pristine")
        rig.env["DOWNLOADS"] = str(downloads)
        if (pristine / ".venv").exists():
            rig.env["VIRTUAL_ENV"] = str(folder / ".venv")
            rig.env["PATH"] = os.pathsep.join((str(folder / ".venv/bin"), rig.env["PATH"]))
        results = {}
        for subject in SUBJECTS:
            remove_tree(folder)
            shutil.copytree(pristine, folder, symlinks=True)
            model.begin(COMMANDS[name])
            run_subject(subject, rig, folder)
            results[subject] = model.results
        return results


def report(name, results):
    """Print a project's table. Count the commands that passed bare, and our failures among them."""
    counts = Counter()
    print(f"\n{name}\n  {''.join(f'{subject:<10}' for subject in SUBJECTS)}")
    for command, bare, *ours in zip(COMMANDS[name], *results.values(), strict=True):
        marks = "".join(f"{'ok' if result.passed else 'fails':<10}" for result in (bare, *ours))
        print(f"  {marks}{' '.join(command.split())[:90]}", flush=True)
        if not bare.passed:
            continue
        counts["compared"] += 1
        for subject, result in zip(SUBJECTS[1:], ours, strict=True):
            if not result.passed:
                known = any(subject == where and command.startswith(start) for where, start in KNOWN)
                counts["known" if known else "new"] += 1
                print(result.output)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", nargs="?", choices=list(PROJECTS))
    chosen = parser.parse_args().project
    with folder_outside_tmp() as root, Typist() as model:
        counts = [report(name, compare(name, root, model)) for name in ([chosen] if chosen else PROJECTS)]
    total = sum(counts, Counter())
    print(f"\n{total['compared']} commands work under bare Codex.")
    print(f"Their failures under Turnkeeper: {total['known']} known, {total['new']} new.")
    sys.exit(total["new"] > 0 or total["compared"] < (1 if chosen else LEAST_COMPARED))


if __name__ == "__main__":
    main()
