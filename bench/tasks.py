"""A batch of tasks beside a shell loop, and what finished tasks cost."""

import sqlite3
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count

import msgspec
import tomli_w
from figures import interleaved, report, timed
from scale import sibling
from subjects import CODEX
from turns import TURNKEEPER, repository_of

from turnkeeper.client.calls import Call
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


def _time_review(rig: Rig, size: int) -> dict[str, float]:
    """Time what a morning's review asks for, with 50 tasks, 5 triggers and 200 files for each `size`."""
    client = rig.client
    _store_finished(rig, TASKS * size)
    for number in range(5 * size):
        client.create_trigger(f"t{number}", {"input": PROMPT, "workspace": rig.workspace}, cron="0 3 1 1 *")
    (folder := rig.workspace / "many").mkdir()
    for number in range(FILES * size):
        (folder / f"{number}.txt").write_text(f"{number}\n")
    client.create_session(rig.workspace, "s")
    copies = (rig.root / f"copy{number}" for number in count())

    def command(*words: str) -> Callable[[], object]:
        return lambda: subprocess.run([TURNKEEPER, *words], env=rig.env, check=True, capture_output=True)

    def console(page: str) -> Callable[[], object]:
        return lambda: client.perform(Call("GET", f"/v1/console/{page}", bytes))

    work: dict[str, Callable[[], object]] = {
        "task ls (CLI)": command("task", "ls", "-n", "1000"),
        "tasks (client)": lambda: client.tasks(limit=1000),
        "tasks (console)": console("tasks"),
        "inbox (console)": console("inbox"),
        "trigger ls (CLI)": command("trigger", "ls"),
        "triggers (client)": client.triggers,
        "triggers (console)": console("triggers"),
        "a folder's files (client)": lambda: client.list_files("s", "many"),
        "a folder's files (console)": console("sessions/s/files/many"),
        "cp -r of that folder (CLI)": lambda: command("cp", "-r", "s:many", str(next(copies)))(),
    }
    return {name: statistics.median(timed(job) for _ in range(3)) for name, job in work.items()}


def morning(rig: Rig, rounds: int) -> None:
    with sibling(rig, "usual") as usual, sibling(rig, "tenfold") as tenfold:
        small = _time_review(usual, 1)
        large = _time_review(tenfold, 10)
    print(f"\n{TASKS} finished tasks, 5 triggers and a folder of {FILES} files; and ten times each")
    for name in small:
        print(f"  {name:<44}{small[name]:8.3f} {large[name]:8.3f}   x{large[name] / small[name]:.1f}")


SECTIONS = [batch, finished_tasks, morning]
