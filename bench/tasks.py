"""A batch of tasks beside a shell loop, and what finished tasks cost."""

import sqlite3
import subprocess
import time
from contextlib import closing
from functools import partial
from itertools import count

import msgspec
import tomli_w
from figures import interleaved, report, timed
from scale import sibling
from subjects import CODEX
from turns import TURNKEEPER, repository_of

from turnkeeper.ids import new_id
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.testing import Rig

TASKS, JOBS, FILES, FINISHED = 50, 4, 200, 10_000
PROMPT = "shell echo 42 > answer"
CHECK = "grep -q 42 answer"
# Git can trip over another worktree that is half made, so those are added one at a time.
_ONE_TASK = f"""
set -e
flock .git git worktree add --quiet -b "loop/$0" "../loop/$0"
cd "../loop/$0"
"$CODEX" exec --sandbox workspace-write '{PROMPT}' </dev/null >/dev/null 2>&1
{CHECK}
git add --all
git commit --quiet -m "$0"
"""


def batch(rig: Rig, rounds: int) -> None:
    names = count()
    ours = repository_of(rig, "ours", FILES)
    theirs = repository_of(rig, "theirs", FILES)
    file = rig.root / "tasks.toml"
    file.write_text(tomli_w.dumps({"check": CHECK, "task": [{"prompt": PROMPT}] * TASKS}))
    environment = rig.env | {"CODEX": CODEX}

    def run_batch() -> None:
        command = [TURNKEEPER, "task", "run", "-f", str(file), "-j", str(JOBS)]
        subprocess.run(command, cwd=ours, env=rig.env, check=True, capture_output=True)

    def run_loop() -> None:
        command = ["xargs", "-n", "1", "-P", str(JOBS), "sh", "-c", _ONE_TASK]
        listing = "".join(f"{next(names)}\n" for _ in range(TASKS))
        subprocess.run(command, input=listing, text=True, cwd=theirs, env=environment, check=True)

    subjects = {"task run -f": lambda: timed(run_batch), "a shell loop": lambda: timed(run_loop)}
    report(f"{TASKS} tasks, {JOBS} at a time (target: 1.2)", interleaved(subjects, max(rounds // 5, 1)))


def _store_finished(rig: Rig, total: int) -> None:
    """Run one task, and store copies of its row."""
    task = rig.client.wait_for_task(rig.client.create_task(PROMPT, rig.workspace, check=CHECK).id)
    assert task.status == "passed", task.reason
    rig.client.stop_server()
    with closing(sqlite3.connect(rig.data / "turnkeeper.db")) as database, database:
        (stored,) = database.execute("SELECT record FROM tasks").fetchone()
        record = msgspec.json.decode(stored, type=TaskRecord)
        for number in range(1, total):
            record.id = new_id("task", time.time() - number)
            record.name = f"copy-{number}"
            database.execute(
                "INSERT INTO tasks (id, name, status, record, epoch, lease_until) VALUES (?, ?, ?, ?, 0, 0)",
                (record.id, record.name, record.status, msgspec.json.encode(record)),
            )


def finished_tasks(rig: Rig, rounds: int) -> None:
    def list_tasks(each: Rig) -> float:
        command = [TURNKEEPER, "task", "ls"]
        return timed(lambda: subprocess.run(command, env=each.env, check=True, capture_output=True))

    def start(each: Rig) -> float:
        each.client.stop_server()
        return timed(lambda: each.client.tasks(limit=1))

    with sibling(rig, "few") as few:
        # Both have a full page to list.
        _store_finished(rig, FINISHED)
        _store_finished(few, 50)
        rigs = {f"{FINISHED:,} finished tasks": rig, "50 finished tasks": few}
        for title, measure in (("Start-up", start), ("task ls", list_tasks)):
            report(title, interleaved({name: partial(measure, each) for name, each in rigs.items()}, rounds))


SECTIONS = [batch, finished_tasks]
