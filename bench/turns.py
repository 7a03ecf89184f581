"""The time to a first token, and the cost of a long answer, beside the peers."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from figures import SETTLE_SECONDS, interleaved, report, timed
from subjects import CODEX, Floor, Ours, SandboxAgent, SandboxAgentServer, Sdk, server_of

from turnkeeper.testing import Rig
from turnkeeper.workspace.checkpoints.store import Checkpoints

TURNKEEPER = str(Path(sys.executable).with_name("turnkeeper"))
DELTAS = 20_000
_QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def first_token(subject: Any, prompt: str = "hi") -> float:
    start = time.perf_counter()
    return float(subject.turn(prompt).first_token - start)


def from_nothing(make: Callable[[], Any]) -> float:
    start = time.perf_counter()
    with closing(make()) as subject:
        return float(subject.turn("hi").first_token - start)


def warm_subjects(stack: ExitStack, rig: Rig, workspace: Path) -> dict[str, Any]:
    subjects = {
        "Turnkeeper": Ours(server_of(rig)[0], workspace),
        "bare Codex": Floor(rig).open(workspace),
        "Codex, isolated as ours is": Floor(rig, isolated=True).open(workspace),
        "SDK": Sdk(rig.env, workspace),
    }
    if SandboxAgentServer.installed:
        subjects["sandbox-agent"] = SandboxAgent(
            stack.enter_context(closing(SandboxAgentServer(rig))), workspace
        )
    for subject in subjects.values():
        stack.enter_context(closing(subject)).turn("hi")
    return subjects


def new_session(rig: Rig, rounds: int) -> None:
    api, workspace = server_of(rig)[0], rig.workspace

    def started_ahead(**how: bool) -> float:
        floor = Floor(rig, **how)
        time.sleep(SETTLE_SECONDS)
        return from_nothing(lambda: floor.open(workspace))

    def second_thread() -> float:
        start = time.perf_counter()
        return shared.open(workspace).turn("hi").first_token - start

    with ExitStack() as stack:
        shared = stack.enter_context(closing(Sdk(rig.env, workspace)))
        subjects = {
            "Turnkeeper": lambda: from_nothing(lambda: Ours(api, workspace)),
            "SDK": lambda: from_nothing(lambda: Sdk(rig.env, workspace)),
            "bare Codex, started ahead": started_ahead,
            "the same, isolated as ours is": lambda: started_ahead(isolated=True),
            "SDK, second thread (not isolated)": second_thread,
        }
        if SandboxAgentServer.installed:
            server = stack.enter_context(closing(SandboxAgentServer(rig)))
            subjects["sandbox-agent"] = lambda: from_nothing(lambda: SandboxAgent(server, workspace))
        report("New session, to first token", interleaved(subjects, rounds))


def burst(rig: Rig, rounds: int) -> None:
    api, workspace = server_of(rig)[0], rig.workspace

    def mean_of_eight(make: Callable[[], Any]) -> float:
        return sum(from_nothing(make) for _ in range(8)) / 8

    subjects = {
        "Turnkeeper": lambda: mean_of_eight(lambda: Ours(api, workspace)),
        "SDK": lambda: mean_of_eight(lambda: Sdk(rig.env, workspace)),
    }
    report(
        "Eight new sessions with no pause, mean to first token", interleaved(subjects, max(rounds // 5, 2))
    )


def wake(rig: Rig, rounds: int) -> None:
    with closing(Sdk(rig.env, rig.workspace)) as first:
        first.turn("hi")

    def ours() -> float:
        seconds = first_token(session)
        session.sleep()
        return seconds

    def sdk() -> float:
        return from_nothing(lambda: Sdk(rig.env, rig.workspace, resume=first.thread.id))

    def started_ahead(**how: bool) -> Callable[[], float]:
        with closing(Floor(rig, **how).open(rig.workspace)) as earlier:
            earlier.turn("hi")

        def resume() -> float:
            floor = Floor(rig, **how)
            time.sleep(SETTLE_SECONDS)
            return from_nothing(lambda: floor.open(rig.workspace, earlier.thread))

        return resume

    subjects = {
        "Turnkeeper": ours,
        "SDK": sdk,
        "bare Codex, started ahead": started_ahead(),
        "the same, isolated as ours is": started_ahead(isolated=True),
    }
    with closing(Ours(server_of(rig)[0], rig.workspace)) as session:
        report("Waking a session, to first token", interleaved(subjects, rounds))


def next_turn(rig: Rig, rounds: int, workspace: Path | None = None, title: str = "Next turn") -> None:
    with ExitStack() as stack:
        subjects = warm_subjects(stack, rig, workspace or rig.workspace)
        firsts = {name: lambda subject=subject: first_token(subject) for name, subject in subjects.items()}
        report(f"{title}, to first token", interleaved(firsts, rounds * 2, settle=0.1))
        wholes = {name: lambda s=subject: timed(lambda: s.turn("hi")) for name, subject in subjects.items()}
        report(f"{title}, to its end", interleaved(wholes, rounds, settle=0.1))


def use_codex_home(rig: Rig) -> None:
    """Fill the user's Codex home with what a first use leaves there. Every subject then has that home."""
    subprocess.run([CODEX, "exec", "hi"], cwd=rig.workspace, env=rig.env, check=True, **_QUIET)


def ten_commands(rig: Rig, rounds: int) -> None:
    rig.git("worktree", "add", "-q", str(worktree := rig.root / "by-hand"))
    with ExitStack() as stack:
        subjects = {
            "Turnkeeper": Ours(server_of(rig)[0], rig.workspace, worktree=True),
            "bare Codex": Floor(rig).open(worktree),
            "SDK": Sdk(rig.env, worktree),
        }
        for subject in subjects.values():
            stack.enter_context(closing(subject))
        firsts = {name: lambda s=subject: first_token(s, "commands 10") for name, subject in subjects.items()}
        report(
            "A turn with ten commands in a worktree, to first token", interleaved(firsts, rounds, settle=0.1)
        )


def repository_of(rig: Rig, name: str, files: int) -> Path:
    workspace = rig.repository(name)
    for number in range(files):
        folder = workspace / f"d{number % 50}" / f"e{number // 50 % 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}.py").write_text(f"value = {number}\n")
    rig.git("add", ".", cwd=workspace)
    rig.git("-c", "gc.auto=0", "commit", "-qm", "Grow", cwd=workspace)
    return workspace


def large_repository(rig: Rig, rounds: int) -> None:
    workspace = repository_of(rig, "large", 50_000)
    next_turn(rig, max(rounds // 2, 3), workspace, "Next turn among 50,000 files")
    status = {"git status": lambda: timed(lambda: rig.git("status", "--porcelain", cwd=workspace))}
    store = Checkpoints(max((rig.data / "sessions").iterdir()))
    report("Its share", interleaved({"a checkpoint": lambda: timed(store.take), **status}, 9, settle=0.1))


def long_answer(rig: Rig, rounds: int) -> None:
    server = server_of(rig)[1]
    clocks = {"Turnkeeper": lambda: sum(server.cpu_times()[:2]), "SDK": time.process_time}
    cpu: dict[str, list[float]] = {name: [] for name in clocks}

    def stream(name: str, subject: Any) -> float:
        clock = clocks.get(name, float)
        before, seconds = clock(), timed(lambda: subject.turn(f"deltas {DELTAS}"))
        cpu.get(name, []).append(clock() - before)
        return seconds

    with ExitStack() as stack:
        subjects = warm_subjects(stack, rig, rig.workspace)
        streams = {name: lambda n=name, s=subject: stream(n, s) for name, subject in subjects.items()}
        # Few enough that the thread is not compacted.
        report(f"{DELTAS:,} deltas", interleaved(streams, min(rounds, 5), settle=0.2))
    report("CPU for those deltas, Codex apart", {name: values[1:] for name, values in cpu.items()})


def whole_command(rig: Rig, rounds: int) -> None:
    def run(*command: str) -> float:
        return timed(lambda: subprocess.run(command, cwd=rig.workspace, env=rig.env, check=True, **_QUIET))

    def cold() -> float:
        rig.client.stop_server()
        return run(TURNKEEPER, "run", "-s", "cli", "hi")

    subjects = {
        "turnkeeper run, warm session": lambda: run(TURNKEEPER, "run", "-s", "cli", "hi"),
        "codex exec": lambda: run(CODEX, "exec", "hi"),
    }
    report("A whole command", interleaved(subjects, rounds, settle=0.2))
    subjects = {"turnkeeper run, no server running": cold, "codex exec": subjects["codex exec"]}
    report("A first command", interleaved(subjects, 3, settle=0.2))


SECTIONS = [new_session, wake, next_turn, ten_commands, long_answer, whole_command, burst, large_repository]
