"""Each feature through each interface, at a usual size and at ten times that."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

from figures import interleaved, report, timed
from scale import sibling
from subjects import CODEX, Floor, server_of
from turns import TURNKEEPER, repository_of

from turnkeeper.client.calls import Call
from turnkeeper.testing import Rig

FILES, CHANGED, TURNS, DELTAS = 2000, 20, 10, 500
TRIALS = 100
_WORLD = '''
from turnkeeper.evals import World


class Counter(World):
    value: int

    def read(self) -> int:
        """The counter's value."""
        return self.value
'''
_SCENARIO = """
task = "Say that you are done."
world = "world.py:Counter"
state.value = 1
expect.state = [{ path = "value", equals = 1 }]
scripts.good.steps = [{ claim = "done" }]
"""


def _command(rig: Rig, *arguments: Any) -> Callable[[], object]:
    command = [TURNKEEPER, *map(str, arguments)]
    return lambda: subprocess.run(command, env=rig.env, cwd=rig.root, check=True, capture_output=True)


def _at_size(rig: Rig, size: int) -> dict[str, float]:
    client, names = rig.client, (f"n{number}" for number in count())
    workspace = repository_of(rig, "origin", FILES * size)
    rig.git("clone", "-q", "origin", "work", cwd=rig.root)
    session = client.create_session(rig.root / "work", "s").id
    figures = {"first turn, with the first checkpoint": timed(lambda: client.run("s", "hi"))}
    for _ in range(TURNS * size):
        client.run("s", f"deltas {DELTAS}")
    client.run("s", f"shell git ls-files | tail -n {CHANGED * size} | while read f; do echo more >> $f; done")
    handoff, frames = rig.root / "s.handoff", rig.root / "frames.jsonl"
    (rollout,) = (rig.data / "sessions" / session / "rollouts").rglob("*.jsonl")
    _command(rig, "replay", "s", "--frames", "-o", frames)()
    clones = [rig.root / next(names) for _ in range(3)]
    for clone in clones:
        rig.git("clone", "-q", "origin", str(clone), cwd=rig.root)

    def console(path: str) -> Callable[[], object]:
        return lambda: client.perform(Call("GET", f"/v1/console/{path}", bytes))

    work: dict[str, Callable[[], object]] = {
        "diff (CLI)": _command(rig, "diff", "s"),
        "diff (client)": lambda: client.diff("s"),
        "watch (CLI)": _command(rig, "watch", "s"),
        "all events (client)": lambda: sum(1 for _ in client.events("s", follow=False)),
        "replay SESSION (CLI)": _command(rig, "replay", "s"),
        "replay --verify (client)": lambda: client.verify("s"),
        "replay FILE (CLI)": _command(rig, "replay", frames),
        "import (client)": lambda: client.import_thread(file=rollout, workspace=workspace),
        "handoff create (client)": lambda: client.create_handoff("s", rig.root / next(names)),
        "handoff create (CLI)": lambda: _command(
            rig, "handoff", "create", "s", "-o", rig.root / next(names)
        )(),
        "handoff verify (CLI)": _command(rig, "handoff", "verify", handoff),
        "handoff resume (CLI)": lambda: _command(rig, "handoff", "resume", handoff, "-C", clones.pop())(),
        "undo (client)": lambda: client.undo("s"),
        "a worktree session (client)": lambda: client.create_session(workspace, worktree=True),
        "report (CLI)": _command(rig, "report", "s"),
        "gc --dry-run (CLI)": _command(rig, "gc", "--dry-run"),
        "doctor (CLI)": _command(rig, "doctor", "-C", workspace),
        "overview (console)": console("overview"),
        "a session (console)": console("sessions/s"),
    }
    client.create_handoff("s", handoff)
    figures |= {name: statistics.median(timed(job) for _ in range(3)) for name, job in work.items()}
    figures["the server's memory, in GB"] = server_of(rig)[1].memory_info().rss / 1e9
    return figures | _kafka(rig, session)


def _kafka(rig: Rig, session: str) -> dict[str, float]:
    """Against librdkafka's mock cluster, which speaks the real protocol and keeps about 5 MB."""
    from confluent_kafka import Producer

    def publish_everything() -> None:
        while rig.client.kafka_status().lag:
            time.sleep(0.05)

    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = owner.list_topics(timeout=10).brokers.values()
    rig.env["TURNKEEPER_KAFKA_BROKERS"] = f"{broker.host}:{broker.port}"
    rig.client.restart_server()
    return {"Kafka: publishing all of the above": timed(publish_everything)}


def features(rig: Rig, rounds: int) -> None:
    with sibling(rig, "usual") as usual:
        small = _at_size(usual, 1)
    with sibling(rig, "tenfold") as tenfold:
        large = _at_size(tenfold, 10)
    print(f"\n{FILES:,} files, {CHANGED} changed, {TURNS} turns of {DELTAS} deltas; and ten times each")
    for name in small:
        print(f"  {name:<44}{small[name]:8.3f} {large[name]:8.3f}   x{large[name] / small[name]:.1f}")


def replay_file(rig: Rig, rounds: int) -> None:
    path, scope = rig.root / "frames.jsonl", {"threadId": "t", "turnId": "u"}
    with path.open("w") as file:
        for turn in range(1000):
            about = {"threadId": "t", "turn": {"id": f"u{turn}", "status": "completed"}}
            delta = {**scope, "turnId": f"u{turn}", "itemId": f"m{turn}", "delta": "word "}
            frames = [
                ("turn/started", about),
                *[("item/agentMessage/delta", delta)] * 998,
                ("turn/completed", about),
            ]
            file.writelines(
                json.dumps({"method": method, "params": params}) + "\n" for method, params in frames
            )
    _replay_beside_parsing(rig, path, "A file of a million frames")


def replay_exec(rig: Rig, rounds: int) -> None:
    """The output of one real `codex exec` with one command, as if it had run 50,000 times."""
    command = [CODEX, "exec", "--json", "shell cat README.md"]
    done = subprocess.run(command, cwd=rig.workspace, env=rig.env, input=b"", check=True, capture_output=True)
    thread_id = json.loads(done.stdout.splitlines()[0])["thread_id"].encode()
    path = rig.root / "exec.jsonl"
    with path.open("wb") as file:
        file.writelines(done.stdout.replace(thread_id, b"%036d" % number) for number in range(50_000))
    _replay_beside_parsing(
        rig, path, f"50,000 turns of {len(done.stdout.splitlines())} lines from `codex exec`"
    )


def _replay_beside_parsing(rig: Rig, path: Path, title: str) -> None:
    def parse() -> None:
        with path.open("rb") as lines:
            for line in lines:
                json.loads(line)

    subjects = {
        "replay --json": lambda: timed(_command(rig, "replay", path, "--json", "-o", "/dev/null")),
        "json.loads": lambda: timed(parse),
    }
    report(title, interleaved(subjects, 2, settle=0))


def evaluation(rig: Rig, rounds: int) -> None:
    (rig.root / "world.py").write_text(_WORLD)
    (rig.root / "hello.toml").write_text(_SCENARIO)
    outputs = (f"out{number}" for number in count())

    def trials(jobs: int) -> float:
        options = ("--scripted", "good", "--repeat", TRIALS, "--jobs", jobs, "-o", next(outputs))
        return timed(_command(rig, "eval", "run", "hello.toml", *options))

    def cold_codex(isolated: bool) -> None:
        with closing(Floor(rig, isolated=isolated)) as floor:
            floor.open(rig.workspace).turn("hi")

    def loop(jobs: int, *, isolated: bool = False) -> float:
        with ThreadPoolExecutor(jobs) as pool:
            return timed(lambda: list(pool.map(cold_codex, [isolated] * TRIALS)))

    cores = os.cpu_count() or 1
    figures = {
        "eval run": [trials(cores)],
        "a cold Codex for each, in loops": [loop(cores)],
        "the same, isolated as ours is": [loop(cores, isolated=True)],
    }
    report(f"{TRIALS} scripted trials, one at a time on each of {cores} cores", figures)


SECTIONS = [features, replay_file, replay_exec, evaluation]
