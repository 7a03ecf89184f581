"""Recognises and ends the processes that a home gave rise to, by a marker in their environment."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil

from turnkeeper.settings import Settings

MARKER = "TURNKEEPER_PROCESS"
# Only the relay of an agent other than Codex has this. It holds the path of the home.
RELAY_MARKER = "TURNKEEPER_RELAY"
_HOME_NAME = re.compile(r"[0-9a-f]{32}")
GRACE_SECONDS = 3


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _read_marker(process: psutil.Process) -> str | None:
    try:
        return process.environ().get(MARKER)
    except (psutil.Error, OSError):
        return None


def _age_at_start(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _rank_by_start(process: psutil.Process) -> tuple[float, int]:
    try:
        return process.create_time(), process.pid
    except psutil.Error:
        return 0, process.pid


class Process:
    def __init__(self, process: psutil.Process, child: subprocess.Popen[bytes] | None = None) -> None:
        self._process = process
        self._child = child
        self.pid = process.pid
        self.started = _age_at_start(process)

    @classmethod
    def find(cls, home_name: str, pid: int, started: float) -> Self | None:
        """Return the process that was recorded; None if it has gone, even if another now has its pid."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if abs(_age_at_start(process) - started) < 2 and _read_marker(process) == home_name:
                return cls(process)
        return None

    def alive(self) -> bool:
        return self._child.poll() is None if self._child else _is_running(self._process)


def find_marked_processes(home_names: Collection[str]) -> list[psutil.Process]:
    """Return Codex in these homes and all that it started, including what has left its process tree."""
    candidates = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            candidates.append(psutil.Process(pid))
    found = {
        process
        for process in candidates
        if process.pid != os.getpid() and _read_marker(process) in home_names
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
    """End the processes of these homes.

    Ask, wait, kill, and look again for any that were started meanwhile. It blocks.
    """
    deadline = time.monotonic() + GRACE_SECONDS
    processes = find_marked_processes(home_names)
    # The oldest first. An agent that outlives its commands reports them as failed, and the model is not told.
    for process in sorted(processes, key=_rank_by_start):
        with contextlib.suppress(psutil.Error):
            process.terminate()
    while time.monotonic() < deadline and any(map(_is_running, processes)):
        time.sleep(0.005)
    while processes := [p for p in (*processes, *find_marked_processes(home_names)) if _is_running(p)]:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if time.monotonic() > deadline + GRACE_SECONDS:
            return
        time.sleep(0.005)


@dataclass
class ProcessGroup:
    """One home's processes."""

    home: Path
    pids: list[int] = field(default_factory=list)
    parents: set[int] = field(default_factory=set)
    codex: int | None = None

    @property
    def stray(self) -> bool:
        return self.codex is None or not self.home.exists()


def find_process_groups(settings: Settings) -> list[ProcessGroup]:
    groups: dict[str, ProcessGroup] = {}
    ours = set()
    for pid in psutil.pids():
        try:
            process = psutil.Process(pid)
            environ = process.environ()
            parent = process.ppid()
        except (psutil.Error, OSError):
            continue
        if not _HOME_NAME.fullmatch(name := environ.get(MARKER, "")):
            continue
        group = groups.setdefault(name, ProcessGroup(settings.homes / name))
        group.pids.append(pid)
        group.parents.add(parent)
        # Only Codex has a CODEX_HOME. Some homes, such as that of `open`, are not among the others.
        home, temporary = (Path(environ.get(variable, "")).parent for variable in ("CODEX_HOME", "TMPDIR"))
        home = Path(environ.get(RELAY_MARKER, home))
        if home.name == name and group.codex is None:
            group.codex = pid
            group.home = home
        if (
            (home.name == name and home.is_relative_to(settings.home))
            or temporary == settings.session_folder(temporary.name)
            or (settings.homes / name).exists()
        ):
            ours.add(name)
    return [groups[name] for name in sorted(ours)]
