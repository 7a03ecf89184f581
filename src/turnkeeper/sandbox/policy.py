"""What a session's commands may read, write and reach."""

from dataclasses import dataclass
from pathlib import Path

from turnkeeper.api.options import Permissions


@dataclass(frozen=True)
class SandboxPolicy:
    permissions: Permissions
    network: bool
    workspace: Path
    temporary: Path
    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    # What is run or trusted outside the sandbox, so must not be changed from inside it.
    protected: tuple[Path, ...]
    # The top of the session's own working tree, if the workspace is in one.
    worktree: Path | None = None
    # Whether a command may ask for the network or a folder.
    may_ask: bool = True
    # If it is confined: all that commands may read, beside the system and the workspace.
    allow_list: tuple[Path, ...] | None = None

    @property
    def write_roots(self) -> tuple[Path, ...]:
        return (self.worktree or self.workspace, *self.writable) if self.permissions != "read-only" else ()

    @property
    def escalation_is_safe(self) -> bool:
        """Whether an approved command may run outside the sandbox's limits.

        With its workspace inside a hidden folder, an escalated command runs in $HOME instead.

        Under an allow-list, it has no limits at all.
        """
        return self.permissions == "full-access" or not (self.allow_list or self.hides(self.workspace))

    def hides(self, path: Path) -> bool:
        return self.permissions != "full-access" and any(path.is_relative_to(root) for root in self.hidden)

    def may_grant(self, path: Path) -> bool:
        """Return whether a person may give a command this path."""
        return not self.hides(path) or any(
            path.is_relative_to(own) for own in (self.worktree or self.workspace, self.temporary)
        )

    def may_read(self, path: Path) -> bool:
        """Return whether we may read this real path on the agent's behalf."""
        if self.allow_list:
            return path.is_relative_to(self.worktree or self.workspace)
        # Our own /proc has our environment, and a sandbox has another.
        return self.may_grant(path) and not path.is_relative_to("/proc")
