"""Tells the time so that setting the system clock neither ends nor prolongs a wait.

Within one process, use `time.monotonic`. A time that is stored is a wall-clock time, kept beside the
`ClockSetting` that it was read under: any process of the same boot can then tell how far the clock has
been set since. The store does that for every time in a session's `State` as it reads one, so compare
those, and compute a lease's end, with `now(state.clock)`.
"""

import functools
import subprocess
import sys
import time
from pathlib import Path

from turnkeeper.journal.state import ClockSetting

# A smaller difference may be only the delay between reading two clocks.
MIN_STEP_SECONDS = 1
# Nobody can set it, and it counts the time that the machine was suspended.
_UPTIME = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC


@functools.cache
def read_boot_id() -> str:
    """Return a name for this boot of this machine."""
    if sys.platform == "darwin":
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True).strip()
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def read_setting() -> ClockSetting:
    return ClockSetting(read_boot_id(), time.time() - time.clock_gettime(_UPTIME))


def measure_step(earlier: ClockSetting | None, later: ClockSetting) -> float:
    """Return the seconds by which the clock was set forward. Across boots or machines nobody knows: 0."""
    if earlier is None or earlier.boot_id != later.boot_id:
        return 0
    step = later.booted_at - earlier.booted_at
    return step if abs(step) >= MIN_STEP_SECONDS else 0


def now(setting: ClockSetting | None) -> float:
    """Return what the clock would show if nobody had set it since `setting` was read."""
    current = read_setting()
    return current.booted_at + time.clock_gettime(_UPTIME) - measure_step(setting, current)
