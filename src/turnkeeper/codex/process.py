"""Starts, recognises and ends Codex processes, which outlive the server that started them."""

import contextlib
import os
import subprocess
import time
from collections.abc import Collection
from pathlib import Path
from typing import Self

import psutil

from turnkeeper.codex.config import enforced_arguments
from turnkeeper.codex.home import MARKER, Home
from turnkeeper.codex.launch import Program
from turnkeeper.protocol.errors import TurnkeeperError

GRACE_SECONDS = 3


def _running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _marker_of(process: psutil.Process) -> str | None:
    try:
        return process.environ().get(MARKER)
    except (psutil.Error, OSError):
        return None


def _age_at_start(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


class Process:
    def __init__(self, process: psutil.Process, child: subprocess.Popen[bytes] | None = None) -> None:
        self._process, self._child = process, child
        self.pid, self.started = process.pid, _age_at_start(process)

    @classmethod
    def start(cls, home: Home, program: Program) -> Self:
        with (
            # Codex holds both ends of the FIFO, so it sees no end of input when we die.
            home.fifo.open("r+b", buffering=0) as stdin,
            home.spool.open("ab") as stdout,
            home.stderr.open("ab") as stderr,
        ):
            try:
                child = subprocess.Popen(
                    [program.binary, "app-server", *enforced_arguments(), *program.arguments],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=home.codex_home,
                    env={**home.environment(program), "NO_COLOR": "1"},
                    start_new_session=True,
                )
            except OSError as error:
                raise TurnkeeperError.of(
                    "codex_failed", f"{program.binary} did not start: {error}"
                ) from error
        return cls(psutil.Process(child.pid), child)

    @classmethod
    def find(cls, home: Home, pid: int, started: float) -> Self | None:
        """The process that was recorded; None if it has gone, even if another now has its pid."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if abs(_age_at_start(process) - started) < 2 and _marker_of(process) == home.name:
                return cls(process)
        return None

    def alive(self) -> bool:
        return self._child.poll() is None if self._child else _running(self._process)


def marked_processes(home_names: Collection[str]) -> list[psutil.Process]:
    """Codex in these homes and all that it started, including what has left its process tree."""
    candidates = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            candidates.append(psutil.Process(pid))
    found = {
        process for process in candidates if process.pid != os.getpid() and _marker_of(process) in home_names
    }
    sessions = {process.pid for process in found}
    parents: dict[psutil.Process, int] = {}
    for process in candidates if found else ():
        with contextlib.suppress(psutil.Error, OSError):
            parents[process] = process.ppid()
            if os.getsid(process.pid) in sessions:
                found.add(process)
    newest = set(found)
    while pids := {process.pid for process in newest}:
        newest = {process for process, parent in parents.items() if parent in pids} - found
        found |= newest
    return list(found)


def end_processes(home_names: Collection[str]) -> None:
    """Ask, wait, kill, and look again for any that were started meanwhile. It blocks."""
    deadline = time.monotonic() + GRACE_SECONDS
    processes = marked_processes(home_names)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    while time.monotonic() < deadline and any(map(_running, processes)):
        time.sleep(0.005)
    while processes := [p for p in (*processes, *marked_processes(home_names)) if _running(p)]:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if time.monotonic() > deadline + GRACE_SECONDS:
            return
        time.sleep(0.005)


def discard_homes(folders: Collection[Path]) -> None:
    """End what runs in these homes, then remove them. It blocks."""
    if folders:
        end_processes({folder.name for folder in folders})
    for folder in folders:
        Home(folder).remove()
