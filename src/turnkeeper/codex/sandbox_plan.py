"""Works out a session's sandbox policy from its options, the settings and the user's set-up."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import platformdirs

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.binary import find_codex, is_bundled, list_package_paths
from turnkeeper.codex.mcp_servers import list_programs
from turnkeeper.codex.private_paths import SHARED_ENTRIES, find_private_paths, list_own_code
from turnkeeper.codex.project_docs import has_marker
from turnkeeper.codex.rules import has_other_rules, trusts_any_project
from turnkeeper.codex.user_config import UserCodex
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.sandbox.private import list_credential_stores
from turnkeeper.sandbox.spec import TMP, VAR_TMP
from turnkeeper.settings import Settings


def uses_bubblewrap(settings: Settings) -> bool:
    """Tell whether sessions get a sandbox of ours. It relies on parts that only the bundled Codex has."""
    possible = sys.platform == "linux" and is_bundled(find_codex(settings.codex))
    if settings.sandbox == "bubblewrap" and not possible:
        detail = 'The setting `sandbox = "bubblewrap"` needs Linux and the bundled Codex.'
        raise TurnkeeperError.of("settings_invalid", detail, hint="Remove it, or the `codex` setting.")
    return possible and settings.sandbox != "codex"


def shared_skills_folder() -> Path:
    """Where the `codex` back end keeps sessions' skills, since it can show nothing in the data folder."""
    return platformdirs.user_cache_path("turnkeeper").resolve() / "skills"


def list_stores(options: Options) -> list[Path]:
    """List the stores of keys and logins in the caller's home and, if that is another, in our own."""
    shells = {shell.get("HOME"): shell for shell in (os.environ, options.shell) if shell}
    return [store for shell in shells.values() for store in list_credential_stores(shell)]


def build_policy(
    settings: Settings, folder: Path, workspace: Path, options: Options, user: UserCodex
) -> SandboxPolicy:
    """Return the policy of the session whose own files are in `folder`."""
    binary = find_codex(settings.codex)
    writable = tuple(Path(path).resolve() for path in options.writable)
    # Each was stored as a real path. If it leads elsewhere now, an agent may have made the link.
    readable = tuple(Path(path) for path in options.readable if os.path.realpath(path) == path)
    opened = {str(path) for path in (workspace, *writable, *readable)}
    stores = [
        store
        for store in list_stores(options)
        if store != user.home and os.path.realpath(store) not in opened
    ]
    policy = SandboxPolicy(
        options.permissions,
        options.network,
        workspace,
        temporary=folder / "tmp",
        writable=writable,
        hidden=(settings.home, *(Path(path).resolve() for path in settings.hidden)),
        protected=list_own_code(binary),
        readable=readable,
        worktree=_find_own_root(settings, workspace),
        may_ask=options.permissions == "full-access" or not has_other_rules(workspace, user),
        confined=options.confined,
    )
    if options.permissions != "full-access" and uses_bubblewrap(settings):
        return _fit_to_bubblewrap(replace(policy, bubblewrap=True), stores, user, binary)
    return _fit_to_profile(policy, stores, user, binary)


def _find_own_root(settings: Settings, workspace: Path) -> Path | None:
    """Return the top of the session's worktree or clone, if the workspace is in one."""
    if not workspace.is_relative_to(settings.sessions):
        return None
    parts = workspace.relative_to(settings.sessions).parts[:3]
    return settings.sessions.joinpath(*parts) if len(parts) == 3 and parts[1] == "worktree" else None


def _fit_to_profile(
    policy: SandboxPolicy, stores: list[Path], user: UserCodex, binary: Path
) -> SandboxPolicy:
    """Complete a policy for Codex's own sandbox, where nothing that is needed may lie in a hidden folder."""
    needed = (policy.workspace, binary, policy.hidden[0], *policy.writable, *policy.readable)
    existing = (store.resolve() for store in stores if os.path.exists(store))
    around = (path for store in existing for path in _hide_around(store, (*needed, user.home)))
    return replace(
        policy,
        hidden=(*policy.hidden, *find_private_paths(user, needed), *around),
        protected=(*policy.protected, user.home, shared_skills_folder()),
        readable=(*policy.readable, *list_package_paths(binary)),
    )


def _hide_around(path: Path, needed: tuple[Path, ...]) -> Iterator[Path]:
    """Yield a path or, if something in it is needed, all of its other entries."""
    if not any(path in other.parents for other in needed):
        yield from () if path in needed else (path,)
        return
    for entry in sorted(path.glob("*")):
        if not entry.is_symlink():
            yield from _hide_around(entry, needed)


def _fit_to_bubblewrap(
    policy: SandboxPolicy, stores: list[Path], user: UserCodex, binary: Path
) -> SandboxPolicy:
    hidden = [*policy.hidden, *stores, *_list_codex_paths(policy, user)]
    if os.path.exists(skills := shared_skills_folder()):
        hidden.append(skills)
    protected = [*policy.protected, binary.parent.parent]
    if policy.is_only_boundary:
        protected += _list_read_outside(policy, user)
    policy = replace(policy, hidden=tuple(hidden), protected=tuple(protected))
    if policy.confined:
        # Their servers run inside.
        shown = [path for path in list_programs(user) if policy.may_grant(path.resolve())]
    else:
        shown = [user.home / name for name in SHARED_ENTRIES]
        shown += (path for path in _list_in_host_tmp(policy, user) if policy.may_grant(path))
    return replace(policy, readable=(*policy.readable, *shown))


def _list_codex_paths(policy: SandboxPolicy, user: UserCodex) -> Iterator[Path]:
    """List the user's Codex home whole, so that a login is still hidden once Codex has replaced its file."""
    if user.home in (policy.workspace, *policy.writable):
        yield from find_private_paths(user, needed=(user.home,))
        return
    yield user.home
    links = (entry for entry in user.entries() if entry.is_symlink() and entry.name not in SHARED_ENTRIES)
    yield from map(Path.resolve, links)


def _list_read_outside(policy: SandboxPolicy, user: UserCodex) -> Iterator[Path]:
    """List the parts of the session's files from which git or Codex, outside, would take commands to run."""
    yield from (root / ".git" for root in policy.write_roots)
    if policy.write_roots and trusts_any_project(user):
        folders = (policy.workspace, *policy.workspace.parents)
        yield from (folder / ".codex" for folder in folders if folder.is_relative_to(policy.root))


def _list_in_host_tmp(policy: SandboxPolicy, user: UserCodex) -> Iterator[Path]:
    """List the user's home and repository where they are in the host's /tmp, which a sandbox lacks."""
    upwards = (policy.workspace, *policy.workspace.parents)
    top = next((folder for folder in upwards if has_marker(folder, ".git")), policy.root)
    wanted = [top, Path(user.shell.get("HOME", "/"))]
    if os.path.isfile(top / ".git"):
        # "gitdir: COMMON/worktrees/NAME", or "gitdir: COMMON/modules/NAME"
        pointer = os.fsdecode((top / ".git").read_bytes()).removeprefix("gitdir: ").rstrip("\n")
        wanted.append(top / Path(pointer).parent.parent)
    for path in map(Path, map(os.path.realpath, wanted)):
        if TMP in path.parents or VAR_TMP in path.parents:
            yield path
