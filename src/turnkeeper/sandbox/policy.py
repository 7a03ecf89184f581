"""What a session's commands may read, write and reach."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.api.options import Permissions
from turnkeeper.sandbox.borrowing import with_caches
from turnkeeper.sandbox.spec import TMP, VAR_TMP, Form, SandboxSpec

# A sandbox has its own of each. Our own /proc has our environment.
_NOT_SHARED = (Path("/proc"), Path("/run"), TMP, VAR_TMP)


@dataclass(frozen=True)
class SandboxPolicy:
    permissions: Permissions
    network: bool
    workspace: Path
    # The session's temporary folder, which is named `tmp`. A sandbox keeps its other storage beside it.
    temporary: Path
    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    # What is run or trusted outside the sandbox, so must not be changed from inside it.
    protected: tuple[Path, ...]
    # Shown although the sandbox would leave it out.
    readable: tuple[Path, ...] = ()
    # The top of the session's own working tree, if the workspace is in one.
    worktree: Path | None = None
    # Whether a command may ask for the network or a folder.
    may_ask: bool = True
    # Commands read only the system, the workspace and `readable`.
    confined: bool = False
    # Whether a sandbox of ours applies this policy. If not, the agent program's own does.
    bubblewrap: bool = False

    @property
    def root(self) -> Path:
        """The top of the files that the session works on."""
        return self.worktree or self.workspace

    @property
    def write_roots(self) -> tuple[Path, ...]:
        return (self.root, *self.writable) if self.permissions != "read-only" else ()

    @property
    def form(self) -> Form | None:
        """The form of our sandbox, or None if the session has none of ours."""
        if not self.bubblewrap:
            return None
        if self.confined:
            return "confined"
        return "alone" if self.worktree else "nested"

    @property
    def is_only_boundary(self) -> bool:
        """Whether our sandbox holds no other, so that no approval can widen what a command may do."""
        return self.form in ("alone", "confined")

    @property
    def escalation_is_safe(self) -> bool:
        """Whether an approved command may run outside the sandbox's limits.

        Whether a person may approve a command that leaves the agent program's own sandbox.

        With no sandbox of ours around it, such a command has no limits at all when confined, and runs
        in $HOME when its workspace is inside a hidden folder.
        """
        if self.bubblewrap or self.permissions == "full-access":
            return True
        return not self.confined and _find_nearest(self.workspace, self.hidden) is None

    def may_grant(self, path: Path) -> bool:
        """Return whether a person may give a command this real path."""
        if self.permissions == "full-access":
            return True
        return _find_nearest(path, (self.root, self.temporary, *self.hidden)) not in self.hidden

    def may_read(self, path: Path) -> bool:
        """Return whether we may read this real path on the agent's behalf."""
        closed: tuple[Path, ...] = _NOT_SHARED if self.bubblewrap else _NOT_SHARED[:1]
        if self.permissions != "full-access":
            closed += self.hidden
        nearest = _find_nearest(path, (self.root, *self.writable, *closed, *self.readable))
        return not self.confined if nearest is None else nearest not in closed or nearest in self.readable

    def to_spec(self, variables: Mapping[str, str]) -> SandboxSpec:
        """Describe the sandbox of ours that applies this policy, for commands with these variables."""
        assert self.form
        spec = SandboxSpec(
            form=self.form,
            cwd=self.workspace,
            storage=self.temporary.parent,
            writable=self.write_roots,
            readable=(self.root, *self.readable),
            hidden=self.hidden,
            protected=self.protected,
            network=self.network,
            environment=variables,
        )
        return with_caches(spec, variables)


def _find_nearest(path: Path, roots: Iterable[Path]) -> Path | None:
    """Return the deepest of `roots` that is `path` or holds it. Of two that are the same, the later."""
    by_identity = {_identify(root): root for root in roots}
    found = (by_identity.get(_identify(folder)) for folder in (path, *path.parents))
    return next(filter(None, found), None)


def _identify(path: Path) -> object:
    """Return a file's inode, or the path of a missing one. macOS has several spellings for one file."""
    try:
        status = os.lstat(path)
    except (OSError, ValueError):
        return path
    return status.st_dev, status.st_ino
