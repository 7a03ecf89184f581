"""The `codex` back end: a sandbox policy as a permission profile for Codex's own sandbox.

Codex's stock sandboxes read the whole disk. This one hides the data folder and the user's Codex
home. A `write` entry beneath a `deny` takes effect; a `read` entry there does not.
"""

import sys
from pathlib import Path

from turnkeeper.codex.backend import Backend, Confinement
from turnkeeper.codex.deny_globs import (
    build_globs,
    list_other_entries,
    looks_like_glob,
    map_ways,
    spell_denial,
)
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.user_config import Table
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.sandbox.policy import SandboxPolicy

# On macOS a denied folder cannot even be `lstat`ed, which git and Node do to each folder above their own.
# On Linux, Codex would search the data folder for each glob at each command's start.
DENIES_BY_GLOB = sys.platform == "darwin"


class ProfileBackend(Backend):
    environment_id = "local"

    def confine(self, launch: Launch, sandbox: Sandbox, skills: tuple[Path, ...]) -> Confinement:
        # Codex starts no MCP server under a profile, so those that belong inside are left out.
        return Confinement(build_permission_profile(launch.sandbox, skills), launch.variables, {})


def build_permission_profile(policy: SandboxPolicy, skills: tuple[Path, ...] = ()) -> Table | None:
    """Translate a policy into a profile. None for full access, which needs no profile of ours."""
    if policy.permissions == "full-access":
        return None
    # /tmp is shared among sessions, so none may leave anything there.
    access = {":slash_tmp": "read"}
    if policy.confined:
        access = _list_readable(policy, skills)
        access[str(policy.workspace)] = "read" if policy.permissions == "read-only" else "write"
    access[str(policy.temporary)] = "write"
    if policy.worktree and policy.permissions == "read-only":
        # A `read` does take effect beneath a `write`. This folder holds nothing but the worktree.
        access |= {str(policy.worktree.parent): "write", str(policy.worktree): "read"}
    if policy.permissions == "workspace-write":
        access |= {str(path): "write" for path in (policy.worktree, *policy.writable) if path}
    for path in policy.protected:
        if any(root in path.parents for root in policy.write_roots) and path.exists():
            access[str(path)] = "read"
    # The sandbox does not start with a `deny` inside another, unless a `write` lies between them.
    for path in policy.hidden:
        above = next((root for root in path.parents if root in (*policy.hidden, *policy.write_roots)), None)
        # Nor with one for a missing path in a read-only part of the workspace.
        read_only = policy.permissions == "read-only" and policy.workspace in path.parents
        unmakeable = not path.exists() and (read_only or access.get(str(path.parent)) == "read")
        if above not in policy.hidden and not unmakeable:
            access[str(path)] = "deny"
    # Only the last part of a path is held in place. Renaming a folder above it would free it.
    for held in [Path(path) for path, how in access.items() if how != "write" and path.startswith("/")]:
        for folder in held.parents:
            nearest = next(
                (access[str(up)] for up in (folder, *folder.parents) if str(up) in access), "write"
            )
            if nearest == "write" and _writes_below(policy, folder) and folder.is_dir():
                access[str(folder)] = "write"
    if ways := map_open_folders(policy):
        _deny_around(policy, ways, access)
    if looks_like_glob(policy.workspace) and policy.permissions == "workspace-write" and not policy.confined:
        # Codex would refuse the key, and the base profile writes the workspace without it.
        access.pop(str(policy.workspace), None)
    spelled = {
        key: how
        for path, how in access.items()
        for key in (spell_denial(Path(path)) if how == "deny" else [path])
    }
    spelled |= {glob: "deny" for folder, kept in ways.items() for glob in build_globs(folder, kept)}
    profile: Table = {"filesystem": spelled, "network": {"enabled": policy.network}}
    base = ":read-only" if policy.permissions == "read-only" else ":workspace"
    return profile if policy.confined else {"extends": base, **profile}


def map_open_folders(policy: SandboxPolicy) -> dict[Path, set[str]]:
    """Map the parts of the data folder that lead to the session's files to the names that stay open there.

    Globs deny all else in them. It is empty if the data folder is denied whole, or not by a profile.
    """
    data, *others = policy.hidden
    has_profile = not policy.bubblewrap and policy.permissions != "full-access"
    if not DENIES_BY_GLOB or not has_profile or any(map(data.is_relative_to, others)):
        return {}
    return map_ways(data, (policy.temporary, policy.worktree.parent if policy.worktree else policy.workspace))


def _deny_around(policy: SandboxPolicy, ways: dict[Path, set[str]], access: dict[str, str]) -> None:
    """Deny the entries that lie beside the ways, in place of the data folder."""
    data = policy.hidden[0]
    access.pop(str(data), None)
    if not policy.confined or _writes_below(policy, data):
        # So that no write root above it, now or by an approval, reaches the folders on the way.
        access[str(data)] = "read"
    for folder, kept in ways.items():
        access |= dict.fromkeys(map(str, list_other_entries(folder, kept)), "deny")


def _writes_below(policy: SandboxPolicy, path: Path) -> bool:
    """Return whether a path lies under a write root, and not in what Codex keeps read-only there."""
    inside = (path.relative_to(root).parts for root in policy.write_roots if root in path.parents)
    return any(parts[0] not in (".git", ".codex", ".agents") for parts in inside)


def _list_readable(policy: SandboxPolicy, more: tuple[Path, ...]) -> dict[str, str]:
    return dict.fromkeys((":minimal", *map(str, (*policy.readable, *more))), "read")
