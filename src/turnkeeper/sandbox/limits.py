"""Notices when a sandbox uses more memory, processes or disk than it may."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from turnkeeper.files import SYSTEM_PATH
from turnkeeper.formatting import format_size
from turnkeeper.sandbox.cgroups import Cgroup, find_delegated_cgroup
from turnkeeper.sandbox.instance import Sandbox

# Measuring a large folder is slow, so the next measurement waits this many times as long.
_DISK_PAUSE_FACTOR = 20


@dataclass(frozen=True)
class Limits:
    # In bytes.
    memory: int | None = None
    # Threads count, as they do for the kernel.
    processes: int | None = None
    # In bytes.
    disk: int | None = None

    def create_cgroup(self, sandbox: Sandbox) -> Cgroup | None:
        """Return a cgroup for `Sandbox.prepare`, or None if none is needed or delegated."""
        if not (self.memory or self.processes) or (parent := find_delegated_cgroup()) is None:
            return None
        return Cgroup.create(parent, sandbox.folder.name, memory=self.memory, processes=self.processes)


@dataclass(frozen=True)
class Breach:
    resource: Literal["memory", "processes", "disk"]
    limit: int

    def __str__(self) -> str:
        amount = self.limit if self.resource == "processes" else format_size(self.limit)
        return f"The session's commands went past max_{self.resource}, which is {amount}."


class LimitMonitor:
    """Poll `check` while the sandbox runs, and kill the sandbox at a breach."""

    def __init__(self, sandbox: Sandbox, limits: Limits, folders: Sequence[Path]) -> None:
        """`folders` count toward the disk limit: the sandbox's storage, and a workspace of its own."""
        self._sandbox = sandbox
        self._limits = limits
        self._folders = folders
        self._disk_due = 0.0

    def check(self) -> Breach | None:
        """Return a limit that has been passed, if any. It blocks."""
        return self._check_processes_and_memory() or self._check_disk()

    def _check_processes_and_memory(self) -> Breach | None:
        memory = self._limits.memory
        processes = self._limits.processes
        if cgroup := self._sandbox.cgroup:
            if memory and cgroup.count_events("memory", "oom_kill"):
                return Breach("memory", memory)
            if processes and cgroup.count_events("pids", "max"):
                return Breach("processes", processes)
        elif (memory or processes) and (inside := self._sandbox.list_processes()):
            if processes and sum(_sum_fields(path / "status", "Threads") for path in inside) > processes:
                return Breach("processes", processes)
            if memory and _exceeds_memory(inside, memory):
                return Breach("memory", memory)
        return None

    def _check_disk(self) -> Breach | None:
        started = time.monotonic()
        if not self._limits.disk or started < self._disk_due:
            return None
        if measure_disk(self._folders) > self._limits.disk:
            return Breach("disk", self._limits.disk)
        self._disk_due = started + (time.monotonic() - started) * _DISK_PAUSE_FACTOR
        return None


def measure_disk(folders: Sequence[Path]) -> int:
    """Return the bytes that these folders take. Links are not followed, and a file counts once."""
    if not folders:
        return 0
    # It fails over a file that goes while it counts, but still prints the total.
    counted = subprocess.run(["du", "-skc", "--", *folders], capture_output=True, env={"PATH": SYSTEM_PATH})
    return int(counted.stdout.splitlines()[-1].split()[0]) << 10


def _exceeds_memory(inside: list[Path], limit: int) -> bool:
    in_files = 0
    with contextlib.suppress(OSError):
        shm = os.statvfs(inside[0].parent.parent / "dev/shm")
        in_files = (shm.f_blocks - shm.f_bfree) * shm.f_frsize
    # Resident sizes are quick to read, but count a shared page once for each process.
    resident = {path: _sum_fields(path / "status", "RssAnon|RssShmem|VmSwap") for path in inside}
    if in_files + (sum(resident.values()) << 10) <= limit:
        return False
    shares = {path: _sum_fields(path / "smaps_rollup", "Pss_Anon|SwapPss") for path in inside}
    private = sum(shares[path] or _sum_fields(path / "status", "RssAnon") for path in inside)
    mapped = sum(_sum_fields(path / "smaps_rollup", "Pss_Shmem") for path in inside)
    # Shared memory that is mapped may be those same files.
    return (private << 10) + max(in_files, mapped << 10) > limit


def _sum_fields(path: Path, names: str) -> int:
    """Add up some fields of a file in /proc. A process that has gone has none."""
    try:
        return sum(map(int, re.findall(rf"(?m)^(?:{names}):\s+(\d+)".encode(), path.read_bytes())))
    except OSError:
        return 0
