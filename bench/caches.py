"""What each cache saves. As a program, it is a server without the cache that its argument names."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import psutil
from figures import interleaved, report, timed
from scale import sibling
from subjects import Http, Ours
from turns import from_nothing

from turnkeeper import clock
from turnkeeper.actions import library, request
from turnkeeper.api import events
from turnkeeper.codex import config_check, launch, user_config
from turnkeeper.codex.binary import find_codex
from turnkeeper.runners.codex import sandbox_check
from turnkeeper.server.console import markup
from turnkeeper.settings import load_settings
from turnkeeper.store.prepared import Prepared
from turnkeeper.testing import Rig

ALL = "with every cache"
# A process's CPU time moves in steps of 10 ms, so each sample is of several turns.
TURNS = 10


def _run_unprepared(self: Prepared, connection: Any, **parameters: Any) -> Any:
    result = connection.execute(self._statement, parameters)
    return result.first() if result.returns_rows else None


class _ForgetfulSet(set[Any]):
    def add(self, _: Any) -> None:
        pass


def _uncache(module: Any, function: str) -> Any:
    return mock.patch.object(module, function, getattr(module, function).__wrapped__)


# Each makes the patch that turns a cache off.
PER_TURN: dict[str, Callable[[], Any]] = {
    "no prepared statements": partial(mock.patch.object, Prepared, "run", _run_unprepared),
    "no kept user config": partial(_uncache, user_config, "_load_cached"),
    "no kept launches": partial(
        mock.patch.object, launch, "_PLANS", SimpleNamespace(setdefault=lambda _, new: new)
    ),
}
PER_SESSION: dict[str, Callable[[], Any]] = {
    "no kept sandbox probe": partial(mock.patch.object, sandbox_check, "_working_profiles", _ForgetfulSet()),
}


@contextmanager
def _serve(rig: Rig, name: str, **variables: str) -> Iterator[tuple[Rig, Http, psutil.Process]]:
    with sibling(rig, name.replace(" ", "-")) as own:
        command = [sys.executable, __file__, name]
        with subprocess.Popen(command, env=own.env | variables, stderr=subprocess.DEVNULL) as server:
            try:
                while not (address := load_settings(own.env).last_server()):
                    if server.poll() is not None:
                        raise RuntimeError(f"the server {name} did not start")
                    time.sleep(0.05)
                yield own, Http(address.url, address.token), psutil.Process(server.pid)
            finally:
                own.client.stop_server()


def _measure_cpu(server: psutil.Process, session: Ours) -> float:
    before = sum(server.cpu_times()[:2])
    for _ in range(TURNS):
        session.turn("hi")
    return (sum(server.cpu_times()[:2]) - before) / TURNS


def caches_per_turn(rig: Rig, rounds: int) -> None:
    with ExitStack() as stack:
        subjects: dict[str, Callable[[], float]] = {}
        for name in (ALL, *PER_TURN):
            own, api, server = stack.enter_context(_serve(rig, name))
            session = stack.enter_context(closing(Ours(api, own.workspace)))
            subjects[name] = partial(_measure_cpu, server, session)
        report("The server's CPU for a turn", interleaved(subjects, rounds, settle=0))


def caches_per_session(rig: Rig, rounds: int) -> None:
    with ExitStack() as stack:
        subjects: dict[str, Callable[[], float]] = {}
        for name in (ALL, *PER_SESSION):
            # Only this back end is probed.
            own, api, _ = stack.enter_context(_serve(rig, name, TURNKEEPER_SANDBOX="codex"))
            subjects[name] = partial(from_nothing, partial(Ours, api, own.workspace))
        report("New session, to first token", interleaved(subjects, rounds))


def _measure_thread_cpu(work: Callable[[], object], times: int) -> float:
    start = time.thread_time()
    for _ in range(times):
        work()
    return time.thread_time() - start


def _compare(
    title: str, module: Any, cached: str, work: Callable[[], object], times: int, rounds: int
) -> None:
    def without() -> float:
        with _uncache(module, cached):
            return _measure_thread_cpu(work, times)

    subjects = {"with the cache": partial(_measure_thread_cpu, work, times), "without": without}
    report(f"CPU to {title}", interleaved(subjects, rounds, settle=0))


def caches_per_call(rig: Rig, rounds: int) -> None:
    source = Path(__file__).read_text().splitlines()
    lexer = markup.find_lexer_for_path(__file__)
    actions = Path(__file__).parents[1] / "examples/lab/actions/lab.toml"
    for title, module, cached, work, times in (
        ("stamp 100,000 frames", events, "_second", lambda: events.format_timestamp(time.time()), 100_000),
        ("highlight this file", markup, "_colour", lambda: markup.highlight(source, lexer), 1),
        ("load a file of actions", library, "_compile_file", lambda: library.read_file(actions), 1),
        ("load certificates for an action", request, "_certificates", lambda: request._certificates(), 1),
        ("read the clock 1,000 times", clock, "read_boot_id", clock.read_setting, 1000),
    ):
        _compare(title, module, cached, work, times, rounds)

    binary = find_codex(None)
    config = rig.codex_home / "config.toml"
    ask = partial(config_check._ask_codex.__wrapped__, binary, config.read_text(), rig.root)
    report("Asking Codex about a config", interleaved({"once": partial(timed, ask)}, rounds, settle=0))


def caches_per_stream(rig: Rig, rounds: int) -> None:
    def stream(server: psutil.Process, session: Ours) -> float:
        before = sum(server.cpu_times()[:2])
        session.turn("paced 150")
        return sum(server.cpu_times()[:2]) - before

    with ExitStack() as stack:
        subjects: dict[str, Callable[[], float]] = {}
        for name in (ALL, "no prepared statements"):
            own, api, server = stack.enter_context(_serve(rig, name))
            subjects[name] = partial(stream, server, stack.enter_context(closing(Ours(api, own.workspace))))
        report("The server's CPU for 150 deltas at 50 a second", interleaved(subjects, rounds, settle=0))


SECTIONS = [caches_per_turn, caches_per_stream, caches_per_session, caches_per_call]

if __name__ == "__main__":
    from turnkeeper.server.serve import serve

    if sys.argv[1] != ALL:
        (PER_TURN | PER_SESSION)[sys.argv[1]]().start()
    serve(load_settings())
