"""Measures a cluster on loopback beside one machine. docs/cluster.md explains the figures."""

import argparse
import os
import platform
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import psycopg
from figures import interleaved, report
from model import instant_model
from subjects import Http, read_turn, server_of

from turnkeeper.testing import Rig
from turnkeeper.testing.cluster import ClusterRig, cluster_rig

FAILOVER_AFTER = 3
SESSIONS, IDLE_SECONDS, STREAM_SECONDS = 20, 30, 10


def _warm_turns(api: Http, repository: Path) -> Callable[[], float]:
    path = f"/v1/sessions/{api.call('POST', '/v1/sessions', {'repository': str(repository)})['id']}"
    api.call("POST", f"{path}/turns", {"input": "hi"})
    events = api.stream(f"{path}/events")

    def first_token() -> float:
        return read_turn(lambda: events.read1(1 << 20), b'"message.delta"', b'"turn.ended"').first_token

    def sample() -> float:
        start = time.perf_counter()
        api.call("POST", f"{path}/turns", {"input": "hi"})
        return first_token() - start

    first_token()
    return sample


def first_token(root: Path, url: str, rounds: int) -> None:
    with cluster_rig(root / "many", url) as many, Rig(root / "one", url) as one:
        apis = {
            "cluster": Http(many.nodes.servers[0].url, many.nodes.token),
            "one machine": server_of(one)[0],
        }
        samples = interleaved({name: _warm_turns(api, one.workspace) for name, api in apis.items()}, rounds)
    report("A warm turn's first token", samples)
    later = statistics.median(samples["cluster"]) - statistics.median(samples["one machine"])
    print(f"  In a cluster it comes {later * 1000:.1f} ms later.")


def failover(root: Path, url: str, rounds: int) -> None:
    with cluster_rig(root, url, failover_after=FAILOVER_AFTER) as many:
        client = many.nodes.servers[0].client
        session = client.create_session(repository=str(many.rig.workspace)).id

        def lose_worker(how: signal.Signals) -> float:
            turn = client.send(session, "paced 3000")
            next(event for event in client.follow(turn) if event.type == "message.delta")
            (worker,) = (each for each in many.nodes.workers if each.id == client.session(session).worker)
            start = time.perf_counter()
            worker.send(how)
            assert client.wait(turn).status == "lost"
            seconds = time.perf_counter() - start
            worker.stop(signal.SIGKILL)
            worker.start()
            return seconds

        faults = {
            "killed": lambda: lose_worker(signal.SIGKILL),
            "frozen": lambda: lose_worker(signal.SIGSTOP),
        }
        report(
            f"Until a turn is `lost`, with failover_after={FAILOVER_AFTER}", interleaved(faults, rounds // 3)
        )


def _cpu(process: psutil.Process) -> float:
    """With the children that it has waited for, such as git."""
    try:
        return sum(process.cpu_times()[:4])
    except psutil.NoSuchProcess:
        return 0


def _reading(many: ClusterRig) -> dict[str, float]:
    """Totals so far. A busy machine changes them little."""
    workers = [psutil.Process(worker.pid) for worker in many.nodes.workers]
    codex = [child for worker in workers for child in worker.children() if "codex" in child.name()]
    postgres = psutil.Process(many.postgres.pid)
    with psycopg.connect(many.postgres.url()) as connection:
        commits, journal, saved, wal = connection.execute(
            """SELECT count(*), sum(length(records) + coalesce(length(events), 0)),
               (SELECT sum(length(data)) FROM saved_pieces), pg_current_wal_lsn() - '0/0' FROM batches"""
        ).fetchone() or (0, 0, 0, 0)
    return {
        "worker CPU ms": 1000 * sum(map(_cpu, workers)),
        "Codex CPU ms": 1000 * sum(map(_cpu, codex)),
        "server CPU ms": 1000 * sum(_cpu(psutil.Process(server.pid)) for server in many.nodes.servers),
        "PostgreSQL CPU ms": 1000 * sum(map(_cpu, (*postgres.children(), postgres))),
        "Temporal CPU ms": 1000 * _cpu(psutil.Process(many.temporal.pid)),
        "worker MB": sum(worker.memory_full_info().pss for worker in workers) / 1e6,
        "Codex MB": sum(process.memory_full_info().pss for process in codex) / 1e6,
        "commits": commits,
        "journal kB": (journal or 0) / 1e3,
        "saved kB": (saved or 0) / 1e3,
        "WAL kB": float(wal) / 1e3,
    }


def costs(root: Path, url: str, _: int) -> None:
    with cluster_rig(root, url) as many, ThreadPoolExecutor(4) as pool:
        client = many.nodes.servers[0].client

        def cost(title: str, work: Callable[[], object], units: float) -> None:
            before = _reading(many)
            work()
            spent = {name: (total - before[name]) / units for name, total in _reading(many).items()}
            print(
                f"\n{title}\n  " + ", ".join(f"{name} {value:.3g}" for name, value in spent.items()),
                flush=True,
            )

        def run(sessions: list[str], prompt: str) -> None:
            assert all(
                turn.status == "completed" for turn in pool.map(lambda id: client.run(id, prompt), sessions)
            )

        ids = [client.create_session(repository=str(many.rig.workspace)).id for _ in range(SESSIONS + 4)]
        run(ids[:4], "hi")
        cost("A second with 4 sessions awake, in all", lambda: time.sleep(IDLE_SECONDS), IDLE_SECONDS)
        cost("Waking a session, with its first turn", lambda: run(ids[4:], "hi"), SESSIONS)
        cost(
            f"A second with {len(ids)} sessions awake, in all", lambda: time.sleep(IDLE_SECONDS), IDLE_SECONDS
        )
        cost("A turn that edits a file", lambda: run(ids[4:], "shell date >> notes"), SESSIONS)
        paced = f"paced {STREAM_SECONDS * 50}"
        cost(
            "A second of a turn at 50 deltas a second, with a reader",
            lambda: run(ids[:4], paced),
            4 * STREAM_SECONDS,
        )


SECTIONS = {section.__name__: section for section in (first_token, failover, costs)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of: {', '.join(SECTIONS)}")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    if not set(arguments.sections) <= SECTIONS.keys():
        parser.error(f"the sections are {', '.join(SECTIONS)}")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    # Not /tmp, which may be in memory, where an fsync costs nothing.
    tempfile.tempdir = "/var/tmp"
    with instant_model() as model_url:
        for name in arguments.sections or SECTIONS:
            with tempfile.TemporaryDirectory() as scratch:
                SECTIONS[name](Path(scratch), model_url, arguments.rounds)
