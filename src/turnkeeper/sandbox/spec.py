"""Describes a sandbox: what is writable, readable, hidden and mounted where."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# What becomes of the disk that a spec does not name.
#   alone: it is read-only.
#   confined: it is absent, except for the system's programs and libraries.
#   nested: it is writable, because the agent program guards it with a sandbox of its own.
Form = Literal["alone", "confined", "nested"]

TMP = Path("/tmp")
VAR_TMP = Path("/var/tmp")
# What a sandbox keeps in its `storage`.
STORAGE_FOLDERS = ("tmp", "var-tmp", "overlays")
# A small folder for the state of the sandbox's own program. It is empty at each start, and no write root.
PROGRAM_HOME = Path("/run/program")


@dataclass(frozen=True)
class Mount:
    """Shows the host's `source` at `target`.

    An overlay and a cache take writes, but keep them from the source. Where the system has no overlays,
    the first is read-only and the second starts empty.
    """

    source: Path
    target: Path
    access: Literal["read", "write", "overlay", "cache"]
    # A file of the host's. Once that exists, the mount is taken away, so that its folder can be removed.
    until: Path | None = None


@dataclass(frozen=True, kw_only=True)
class SandboxSpec:
    """Paths are absolute. Where one lies inside another, the deeper one decides."""

    form: Form
    cwd: Path
    # Holds the sandbox's /tmp, /var/tmp and overlays, which last from one start to the next.
    storage: Path
    writable: tuple[Path, ...] = ()
    # Shown even if `hidden` has the same path.
    readable: tuple[Path, ...] = ()
    # These need not exist yet.
    hidden: tuple[Path, ...] = ()
    # Shown, and never writable, whatever `writable` has.
    protected: tuple[Path, ...] = ()
    mounts: tuple[Mount, ...] = ()
    # The host's network, loopback included. Without it, the gateway is the only way out.
    network: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def temporary_mounts(self) -> tuple[Mount, ...]:
        return Mount(self.storage / "tmp", TMP, "write"), Mount(self.storage / "var-tmp", VAR_TMP, "write")

    @property
    def guarded(self) -> tuple[Path, ...]:
        """A read-only `cwd` in the host's /tmp. Nested, only the agent's own sandbox keeps it read-only."""
        in_tmp = TMP in self.cwd.parents or VAR_TMP in self.cwd.parents
        return (self.cwd,) if self.form == "nested" and in_tmp and not self.writable else ()

    @property
    def write_roots(self) -> tuple[Path, ...]:
        """Where commands write without asking. Nested, the agent's own sandbox must allow these."""
        mounted = (mount.target for mount in self.mounts if mount.access != "read")
        return (TMP, VAR_TMP, *(path for path in mounted if VAR_TMP not in path.parents), *self.writable)
