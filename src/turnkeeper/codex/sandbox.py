"""What a session's commands may read and write, as a Codex permission profile.

Codex's stock sandboxes read the whole disk. This one hides the data folder and the user's Codex
home. A `write` entry beneath a `deny` takes effect; a `read` entry there does not.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import turnkeeper
from turnkeeper.codex.user import Table, UserCodex
from turnkeeper.protocol.options import Permissions

# Hidden even if they do not exist yet: the user's own Codex may create them during a turn.
_PRIVATE_ENTRIES = (
    *("auth.json", ".credentials.json", ".env", "config.toml"),
    *("history.jsonl", "sessions", "archived_sessions", "shell_snapshots", "memories", "log"),
)
_SHARED_ENTRIES = ("skills", "plugins", "prompts", "AGENTS.md", "AGENTS.override.md")


@dataclass(frozen=True)
class Sandbox:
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
        """With its workspace inside a hidden folder, an escalated command runs in $HOME instead.

        Under an allow-list, it has no limits at all.
        """
        return self.permissions == "full-access" or not (self.allow_list or self.hides(self.workspace))

    def hides(self, path: Path) -> bool:
        return self.permissions != "full-access" and any(path.is_relative_to(root) for root in self.hidden)

    def may_grant(self, path: Path) -> bool:
        """Whether a person may give a command this path."""
        return not self.hides(path) or any(
            path.is_relative_to(own) for own in (self.worktree or self.workspace, self.temporary)
        )

    def may_read(self, path: Path) -> bool:
        """Whether we may read this real path on the agent's behalf."""
        if self.allow_list:
            return path.is_relative_to(self.worktree or self.workspace)
        # Our own /proc has our environment, and a sandbox has another.
        return self.may_grant(path) and not path.is_relative_to("/proc")

    def profile(self, skills: tuple[Path, ...] = ()) -> Table | None:
        """None for full access, which needs no profile of ours."""
        if self.permissions == "full-access":
            return None
        # /tmp is shared among sessions, so none may leave anything there.
        access = {":slash_tmp": "read"}
        if self.allow_list:
            access = self._listed(skills)
            access[str(self.workspace)] = "read" if self.permissions == "read-only" else "write"
        access[str(self.temporary)] = "write"
        if self.worktree and self.permissions == "read-only":
            # A `read` does take effect beneath a `write`. This folder holds nothing but the worktree.
            access |= {str(self.worktree.parent): "write", str(self.worktree): "read"}
        if self.permissions == "workspace-write":
            access |= {str(path): "write" for path in (self.worktree, *self.writable) if path}
        for path in self.protected:
            if any(root in path.parents for root in self.write_roots) and path.exists():
                access[str(path)] = "read"
        # The sandbox does not start with a `deny` inside another, unless a `write` lies between them.
        for path in self.hidden:
            above = next((root for root in path.parents if root in (*self.hidden, *self.write_roots)), None)
            # Nor with one for a missing path in a read-only part of the workspace.
            read_only = self.permissions == "read-only" and self.workspace in path.parents
            unmakeable = not path.exists() and (read_only or access.get(str(path.parent)) == "read")
            if above not in self.hidden and not unmakeable:
                access[str(path)] = "deny"
        # Only the last part of a path is held in place. Renaming a folder above it would free it.
        for held in [Path(path) for path, how in access.items() if how != "write" and path.startswith("/")]:
            for folder in held.parents:
                nearest = next(
                    (access[str(up)] for up in (folder, *folder.parents) if str(up) in access), "write"
                )
                if nearest == "write" and self._writes_below(folder) and folder.is_dir():
                    access[str(folder)] = "write"
        profile: Table = {"filesystem": access, "network": {"enabled": self.network}}
        base = ":read-only" if self.permissions == "read-only" else ":workspace"
        return profile if self.allow_list else {"extends": base, **profile}

    def _writes_below(self, path: Path) -> bool:
        """Whether a path lies under a write root, and not in what Codex keeps read-only there."""
        inside = (path.relative_to(root).parts for root in self.write_roots if root in path.parents)
        return any(parts[0] not in (".git", ".codex", ".agents") for parts in inside)

    def _listed(self, more: tuple[Path, ...]) -> dict[str, str]:
        return dict.fromkeys((":minimal", *map(str, (*(self.allow_list or ()), *more))), "read")


def private_paths(user: UserCodex, needed: tuple[Path, ...]) -> Iterator[Path]:
    """The user's login, settings and history. A dotfile manager's link must not leave its target open."""
    entries = user.entries()
    shares = any(entry.name in _SHARED_ENTRIES for entry in entries)
    if entries and not shares and not any(path.is_relative_to(user.home) for path in needed):
        # Each entry would make every sandbox slower to start.
        yield user.home
        yield from (entry.resolve() for entry in entries if entry.is_symlink())
    else:
        yield from (entry.resolve() for entry in _private_entries(user.home, entries, needed))
    usual = Path(user.shell.get("HOME", "/"), ".codex").resolve()
    if usual.is_dir() and not any(path.is_relative_to(usual) for path in (user.home, *needed)):
        yield usual


def _private_entries(home: Path, entries: list[Path], needed: tuple[Path, ...]) -> Iterator[Path]:
    """One by one, so that skills stay readable."""
    names = {*_PRIVATE_ENTRIES, *(entry.name for entry in entries)}
    # These come and go with the user's own Codex, and a change here would restart ours.
    names |= {f"{name}-{part}" for name in names if name.endswith(".sqlite") for part in ("wal", "shm")}
    for entry in sorted(home / name for name in names):
        if entry.name not in _SHARED_ENTRIES and not any(path.is_relative_to(entry) for path in needed):
            yield entry


def own_code(binary: Path) -> tuple[Path, ...]:
    return Path(sys.prefix).resolve(), Path(turnkeeper.__file__).resolve().parent, binary.parent
