"""Notices when a sandbox uses more memory, processes or disk than it may."""

import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import replacing, write_private
from turnkeeper.formatting import format_size
from turnkeeper.sandbox.cgroups import Cgroup, find_delegated_cgroup
from turnkeeper.sandbox.disk import DiskMeter, SpaceGuard
from turnkeeper.sandbox.instance import Sandbox

_POLL_SECONDS = 0.25
_DYING_SECONDS = 5
# A server checks an idle session every two seconds.
_UNATTENDED_SECONDS = 3
# In the sandbox's folder. The first has the time of a server's last check.
_SAVED = "limits.json"
_BREACH = "breach.json"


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
    resource: Literal["memory", "processes", "disk", "space"]
    # For `space`, what is left on the data folder's disk.
    limit: int

    def to_error(self) -> TurnkeeperError:
        if self.resource == "space":
            return TurnkeeperError.of("resource_limit", str(self), hint="Free some space.", limit="max_disk")
        return TurnkeeperError.of("resource_limit", str(self), limit=f"max_{self.resource}")

    def __str__(self) -> str:
        if self.resource == "space":
            left = format_size(self.limit)
            return f"The session's commands were filling the data folder's disk, which has {left} left."
        amount = self.limit if self.resource == "processes" else format_size(self.limit)
        return f"The session's commands went past max_{self.resource}, which is {amount}."


class _Saved(Struct, frozen=True):
    limits: Limits
    folders: list[str]
    excess: str | None
    version: int = 1


class LimitMonitor:
    """Poll `check` while the sandbox runs, and call `end_sandbox` at a breach. Both block."""

    def __init__(
        self, sandbox: Sandbox, limits: Limits, folders: Sequence[Path], excess: Path | None = None
    ) -> None:
        """`folders` count toward the disk limit. `DiskMeter` explains `excess`."""
        self._sandbox = sandbox
        self._limits = limits
        self._saved = _Saved(limits, list(map(str, folders)), str(excess) if excess else None)
        self._meter = DiskMeter(folders, limits.disk or 0, excess)
        # The data folder: the sandbox's own comes and goes.
        self._space = SpaceGuard(sandbox.folder.parent.parent, self._count_written)

    def save(self) -> None:
        """Leave the limits for the watcher, which enforces them whenever nobody calls `check`."""
        write_private(
            self._sandbox.folder / _SAVED,
            json.dumps(msgspec.to_builtins(self._saved)).encode(),
            durable=False,
        )

    @classmethod
    def load(cls, sandbox: Sandbox) -> Self | None:
        try:
            saved = msgspec.convert(json.loads((sandbox.folder / _SAVED).read_bytes()), _Saved)
        except FileNotFoundError:
            return None
        excess = Path(saved.excess) if saved.excess else None
        return cls(sandbox, saved.limits, list(map(Path, saved.folders)), excess)

    def check(self, *, measure: bool = False) -> Breach | None:
        """Return a limit that has been passed, if any. With `measure`, the folders are surely measured."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._sandbox.folder / _SAVED)
        return self._find_breach(measure=measure)

    def enforce_if_unattended(self) -> None:
        """Check in place of a server that has stopped checking, and leave a breach for `read_breach`."""
        folder = self._sandbox.folder
        if abs(time.time() - (folder / _SAVED).stat().st_mtime) < _UNATTENDED_SECONDS:
            return
        if breach := self._find_breach(measure=False):
            try:
                with replacing(folder / _BREACH, durable=False) as draft:
                    draft.write(msgspec.json.encode(breach))
            finally:
                # Even if the disk is too full for the record.
                self.end_sandbox(breach)

    def read_breach(self) -> Breach | None:
        """Return the breach for which the watcher ended the sandbox, if it did."""
        try:
            return msgspec.json.decode((self._sandbox.folder / _BREACH).read_bytes(), type=Breach)
        except FileNotFoundError:
            return None

    def end_sandbox(self, breach: Breach) -> None:
        self._sandbox.kill()
        if breach.resource == "disk":
            deadline = time.monotonic() + _DYING_SECONDS
            while self._sandbox.find_init() and time.monotonic() < deadline:
                time.sleep(0.005)
            with contextlib.suppress(OSError):
                self._meter.remember_excess()

    @contextlib.contextmanager
    def enforcing(self) -> Iterator[None]:
        """Poll in a thread while the block runs the sandbox. After a breach, raise `resource_limit`."""
        over = threading.Event()

        def watch() -> Breach | None:
            while not over.wait(_POLL_SECONDS):
                if breach := self.check():
                    self.end_sandbox(breach)
                    return breach
            if breach := self._check_disk(measure=False):
                self.end_sandbox(breach)
            return breach

        with ThreadPoolExecutor(1, "limits") as pool:
            watching = pool.submit(watch)
            try:
                yield
            finally:
                over.set()
        if breach := watching.result():
            raise breach.to_error()

    def _find_breach(self, *, measure: bool) -> Breach | None:
        return self._check_processes_and_memory() or self._check_disk(measure=measure)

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

    def _check_disk(self, *, measure: bool) -> Breach | None:
        if not self._limits.disk:
            return None
        if self._space.is_filling():
            return Breach("space", self._space.free)
        # No part of a disk holds more than all of it.
        if self._space.used <= self._limits.disk:
            return None
        return (
            Breach("disk", self._limits.disk)
            if self._meter.is_over(self._space.free, measure=measure)
            else None
        )

    def _count_written(self) -> int:
        """Return the bytes written inside so far. A parent takes over the count of a child that has ended."""
        counts = [path / "io" for path in self._sandbox.list_processes()]
        return sum(
            _sum_fields(path, "write_bytes") - _sum_fields(path, "cancelled_write_bytes") for path in counts
        )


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
