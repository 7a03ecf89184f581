"""Notices when a sandbox takes too much disk, while measuring its folders as seldom as it can."""

import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from turnkeeper.files import SYSTEM_PATH, write_private

# Measuring a large folder is slow, so the next measurement waits this many times as long.
_PAUSE_FACTOR = 4
# Space that others free can hide a sandbox's growth, so it is also measured now and then.
_ROUTINE_SECONDS = 60
_ROUTINE_FACTOR = 500
# A sandbox that is past its limit may still add this much, as it cleans up.
_SLACK = 1 << 20
# A disk is nearly full with less than this free, or than a tenth of a small one.
_LOW_SPACE = 4 << 30
_LEAST_TO_BLAME = 16 << 20


class _Excess(Struct, frozen=True, kw_only=True):
    version: int = 1
    used: int


def measure_disk(folders: Sequence[Path]) -> int:
    """Return the bytes that these folders take. Links are not followed, and a file counts once."""
    if not folders:
        return 0
    # It fails over a file that goes while it counts, but still prints the total.
    counted = subprocess.run(["du", "-skc", "--", *folders], capture_output=True, env={"PATH": SYSTEM_PATH})
    return int(counted.stdout.splitlines()[-1].split()[0]) << 10


class DiskMeter:
    """Compares folders with a limit. They cannot have grown by more than their disk has lost."""

    def __init__(self, folders: Sequence[Path], limit: int, excess: Path | None) -> None:
        """`excess` is a file for the size at a breach. Without it, no later command could clean up."""
        self._folders = folders
        self._limit = limit
        self._excess = excess
        self._most_used = 0
        self._free: int | None = None
        self._earliest = 0.0
        self._latest = 0.0

    def is_over(self, free: int, *, measure: bool) -> bool:
        """Tell whether the folders are past the limit. With `measure`, do not rely on an estimate."""
        self._most_used += max((self._free or free) - free, 0)
        self._free = free
        started = time.monotonic()
        allowed = self._read_allowed()
        may_be_over = self._most_used > allowed and started > self._earliest
        if not (measure or may_be_over or started > self._latest):
            return False
        self._most_used = measure_disk(self._folders)
        seconds = time.monotonic() - started
        self._earliest = started + seconds * _PAUSE_FACTOR
        self._latest = started + max(seconds * _ROUTINE_FACTOR, _ROUTINE_SECONDS)
        if self._excess and self._most_used <= self._limit:
            self._excess.unlink(missing_ok=True)
        return self._most_used > allowed

    def remember_excess(self) -> None:
        if self._excess:
            excess = _Excess(used=measure_disk(self._folders))
            write_private(self._excess, msgspec.json.encode(excess), durable=False)

    def _read_allowed(self) -> int:
        try:
            stored = self._excess.read_bytes() if self._excess else b""
            return max(msgspec.json.decode(stored, type=_Excess).used + _SLACK, self._limit)
        except (FileNotFoundError, msgspec.DecodeError):
            return self._limit


class SpaceGuard:
    """Tells when a sandbox is filling a disk that is nearly full, wherever on it the files go."""

    def __init__(self, folder: Path, count_written: Callable[[], int]) -> None:
        self._folder = folder
        self._count_written = count_written
        self._written_before: int | None = None
        self.used = 0
        self.free = 0

    def is_filling(self) -> bool:
        """Tell whether, since space ran low, the sandbox has written more than is left."""
        total, self.used, self.free = shutil.disk_usage(self._folder)
        if self.free >= min(_LOW_SPACE, total // 10):
            self._written_before = None
            return False
        written = self._count_written()
        if self._written_before is None:
            self._written_before = written
        return written - self._written_before > max(self.free, _LEAST_TO_BLAME)
