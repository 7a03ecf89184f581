"""Measures a cluster on loopback beside one machine. docs/cluster.md explains the figures."""

import argparse
import os
import platform
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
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
FAILOVERS = 3
# Long enough for the last turn's late frames to be committed.
SETTLE_SECONDS = 0.25
SESSIONS, STREAMS, IDLE_SECONDS, STREAM_SECONDS = 16, 4, 15, 8
# What the estimate assumes.
AWAKE, TURNS_A_SECOND, STREAMING = 10_000, 8, 250

PARTS = ("Codex", "Worker", "Server", "PostgreSQL", "Temporal")
# CPU milliseconds by part, and the other quantities by their own names.
Costs = dict[str, float]


def _print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    print("\n" + "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)))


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
    """Both sides run a repository session with the same history, and they take turns."""
    with cluster_rig(root / "many", url) as many, Rig(root / "one", url) as one:
        apis = {
            "cluster": Http(many.nodes.servers[0].url, many.nodes.token),
            "one machine": server_of(one)[0],
        }
        subjects = {name: _warm_turns(api, one.workspace) for name, api in apis.items()}
        # Each of a pool's connections prepares its statements at their fifth use.
        interleaved(subjects, 8, settle=0)
        samples = interleaved(subjects, rounds, SETTLE_SECONDS)
    report("A warm turn's first token", samples)
    # By pairs, since both grow slower with their threads.
    low, later, high = statistics.quantiles((a - b) * 1000 for a, b in zip(*samples.values(), strict=True))
    print(f"  In a cluster it comes {later:.1f} ms later; half of the rounds had {low:.1f} to {high:.1f} ms.")


def failover(root: Path, url: str, _: int) -> None:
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

        faults = {"Killed": signal.SIGKILL, "Frozen": signal.SIGSTOP}
        rounds = [[lose_worker(how) for how in faults.values()] for _ in range(FAILOVERS)]
    _print_table(
        ["Worker", f"Seconds until its turn is `lost`, with `failover_after` = {FAILOVER_AFTER}"],
        (
            [name, ", ".join(f"{each:.1f}" for each in sorted(seconds))]
            for name, seconds in zip(faults, zip(*rounds, strict=True), strict=True)
        ),
    )


def _cpu(process: psutil.Process) -> float:
    """With the children that it has waited for, such as git."""
    try:
        return sum(process.cpu_times()[:4])
    except psutil.NoSuchProcess:
        return 0


def _reading(many: ClusterRig) -> Costs:
    """Totals so far."""
    workers = [psutil.Process(worker.pid) for worker in many.nodes.workers]
    codex = [child for worker in workers for child in worker.children() if "codex" in child.name()]
    servers = [psutil.Process(server.pid) for server in many.nodes.servers]
    postgres = psutil.Process(many.postgres.pid)
    groups = (codex, workers, servers, [*postgres.children(), postgres], [psutil.Process(many.temporal.pid)])
    with psycopg.connect(many.postgres.url()) as connection:
        ((commits, stored, wal),) = connection.execute(
            """SELECT count(*), sum(length(records) + coalesce(length(events), 0))
                   + (SELECT sum(length(data)) FROM saved_pieces), pg_current_wal_lsn() - '0/0'
               FROM batches"""
        )
    return {
        **{part: 1000 * sum(map(_cpu, group)) for part, group in zip(PARTS, groups, strict=True)},
        "commits": commits,
        "stored kB": float(stored) / 1e3,
        "WAL kB": float(wal) / 1e3,
        "MB": sum(process.memory_full_info().pss for process in (*workers, *codex)) / 1e6,
        "seconds": time.monotonic(),
    }


def _mixed(*terms: tuple[float, Costs]) -> Costs:
    return {name: sum(weight * costs[name] for weight, costs in terms) for name in terms[0][1]}


def costs(root: Path, url: str, _: int) -> None:
    with cluster_rig(root, url) as many, ThreadPoolExecutor(STREAMS) as pool:
        client = many.nodes.servers[0].client

        def spent(work: Callable[[], object]) -> Costs:
            before = _reading(many)
            work()
            return _mixed((1, _reading(many)), (-1, before))

        def run(sessions: list[str], prompt: str) -> None:
            turns = pool.map(lambda session: client.run(session, prompt), sessions)
            assert all(turn.status == "completed" for turn in turns)

        def idle_second() -> Costs:
            time.sleep(2)
            idle = spent(lambda: time.sleep(IDLE_SECONDS))
            return {**_mixed((1 / idle["seconds"], idle)), "MB": 0}

        def each(units: float, total: Costs, idle: Costs) -> Costs:
            return _mixed((1 / units, total), (-total["seconds"] / units, idle))

        repository = str(many.rig.workspace)
        ids = [client.create_session(repository=repository).id for _ in range(STREAMS + SESSIONS)]
        first, others = ids[:STREAMS], ids[STREAMS:]
        run(first, "hi")
        with_few = idle_second()
        waking = each(SESSIONS, spent(lambda: run(others, "hi")), with_few)
        with_all = idle_second()
        idle = _mixed((1 / SESSIONS, with_all), (-1 / SESSIONS, with_few))
        turn = each(SESSIONS, spent(lambda: run(others, "shell date >> notes")), with_all)
        paced = spent(lambda: run(first, f"paced {STREAM_SECONDS * 50}"))
        stream = {**each(STREAMS * STREAM_SECONDS, paced, with_all), "MB": 0}

    rows = {
        "An idle awake session, each second": idle,
        "A session's first turn": waking,
        "A turn that edits a file": turn,
        "Streaming 50 deltas to a reader, each second": stream,
    }
    units = {**dict.fromkeys(PARTS, " ms"), "commits": "", "stored kB": " kB", "MB": " MB"}
    _print_table(
        ["Cost of", *(f"{part} CPU" for part in PARTS), "Commits", "Stored", "Memory"],
        (
            [title, *(f"{max(cost[name], 0):.{int(cost is idle)}f}{unit}" for name, unit in units.items())]
            for title, cost in rows.items()
        ),
    )
    _print_estimate(
        _mixed((AWAKE, idle), (TURNS_A_SECOND, turn), (STREAMING, stream)), waking["MB"] + turn["MB"]
    )


def _print_estimate(second: Costs, session_mb: float) -> None:
    cores = {part: f"{max(second[part], 0) / 1000:.0f} cores" for part in PARTS}
    writes = (
        f"{second['commits']:,.0f} commits a second, {second['WAL kB'] / 1e3:.0f} MB of WAL a second, "
        f"{second['stored kB'] * 86_400 / 1e6:,.0f} GB stored a day"
    )
    memory = f"{AWAKE * session_mb / 1e3:,.0f} GB"
    _print_table(
        ["Part", f"Estimated load for {AWAKE:,} awake sessions"],
        [
            ["Workers", f"{cores['Codex']} for Codex, {cores['Worker']} for the hosts, {memory}"],
            ["Servers", cores["Server"]],
            ["PostgreSQL", f"{cores['PostgreSQL']}, {writes}"],
            ["Temporal", cores["Temporal"]],
        ],
    )


SECTIONS = {section.__name__: section for section in (first_token, failover, costs)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of: {', '.join(SECTIONS)}")
    parser.add_argument("--rounds", type=int, default=50, help="of first_token")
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
