"""Has the kernel enforce a sandbox's limits, where a version 2 cgroup is delegated to us."""

import contextlib
import errno
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_REMOVAL_SECONDS = 5


def find_delegated_cgroup(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> Path | None:
    """Return the nearest cgroup above ours that systemd has delegated, with memory and pids turned on.

    Our own will not do: a cgroup with processes in it cannot limit its children.
    """
    lines = membership.read_text().splitlines()
    own = next((line.removeprefix("0::/") for line in lines if line.startswith("0::/")), "")
    for folder in (root / parent for parent in Path(own).parents):
        with contextlib.suppress(OSError):
            if os.getxattr(folder, "user.delegate") == b"1" and os.access(folder / "cgroup.procs", os.W_OK):
                (folder / "cgroup.subtree_control").write_text("+memory +pids")
                return folder
    return None


@dataclass(frozen=True)
class Cgroup:
    folder: Path

    @classmethod
    def create(cls, parent: Path, name: str, *, memory: int | None, processes: int | None) -> Self:
        folder = parent / f"turnkeeper-{name}"
        folder.mkdir()
        (folder / "memory.max").write_text(str(memory or "max"))
        (folder / "pids.max").write_text(str(processes or "max"))
        # Otherwise the excess goes to swap. A kernel without swap has no such file.
        if memory and (swap := folder / "memory.swap.max").exists():
            swap.write_text("0")
        return cls(folder)

    def count_events(self, controller: str, event: str) -> int:
        try:
            lines = (self.folder / f"{controller}.events").read_text().splitlines()
        except FileNotFoundError:
            return 0
        return int(dict(line.split() for line in lines).get(event, 0))

    def remove(self) -> None:
        """Remove it once its processes, which have been killed, are gone."""
        deadline = time.monotonic() + _REMOVAL_SECONDS
        while time.monotonic() < deadline:
            try:
                return self.folder.rmdir()
            except OSError as error:
                if error.errno != errno.EBUSY:
                    return None
            time.sleep(0.005)
        return None
