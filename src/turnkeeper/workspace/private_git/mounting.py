"""Puts a session's worktree or clone into its sandbox, with the inner git folder in place of the outer."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from turnkeeper.files import write_private
from turnkeeper.sandbox.borrowing import INSTALLED, with_checkout
from turnkeeper.sandbox.spec import Mount, SandboxSpec
from turnkeeper.workspace.clones.unsaved import open_clone
from turnkeeper.workspace.git import USERS_CONFIG, Git
from turnkeeper.workspace.private_git.creating import create_inner
from turnkeeper.workspace.private_git.folder import PrivateGit
from turnkeeper.workspace.private_git.layout import format_config
from turnkeeper.workspace.private_git.refs import HEADS
from turnkeeper.workspace.worktrees.worktree import Worktree

# These describe the outer folder, and would be wrong for the inner.
_NOT_INHERITED = re.compile(
    r"core\.(bare|worktree|repositoryformatversion)|lfs\.storage|(extensions|include|includeif)\..*"
)
_DEFAULTS = {"user.name": "Turnkeeper", "user.email": "agent@turnkeeper.invalid"}
# Signing keys are hidden, and nothing should go on writing after a command has ended.
_OVERRIDES = {
    **dict.fromkeys(("commit.gpgsign", "tag.gpgsign", "maintenance.auto", "core.fsmonitor"), "false"),
    "gc.auto": "0",
}


def with_own_workspace(spec: SandboxSpec, root: Path) -> SandboxSpec:
    """Add what the worktree or clone at `root` needs. The first call makes the inner folder. It blocks."""
    session_folder = root.parent.parent
    worktree = Worktree.of(session_folder)
    repository = worktree.checkpoints.scope.repository if worktree else open_clone(root)
    private = PrivateGit(session_folder)
    if not (private.exists or repository.git_dir.is_dir()):
        # The user has deleted the repository. The files can still be worked on.
        return spec
    borrowed = _choose_borrowed(worktree, spec.environment) if worktree else ()
    # A confined session gets nothing of the config of the user that the server runs as.
    variables = {name: spec.environment[name] for name in USERS_CONFIG if name in spec.environment}
    git = replace(
        repository.git(), ours=spec.form == "confined", env={} if spec.form == "confined" else variables
    )
    settings = _read_settings(git)
    if not private.exists:
        branch = HEADS + worktree.branch if worktree else None
        create_inner(private, repository, branch, (name for name in borrowed if _is_vacant(root / name)))
    state = private.load()
    pointer = f"gitdir: {private.find_mount_point(state)}\n"
    for name, text in (("config", format_config(settings)), ("pointer", pointer)):
        write_private(private.folder / name, os.fsencode(text), durable=False)

    writable = any(map(root.is_relative_to, spec.writable))
    mounts = private.list_mounts(state, "write" if writable else "read")
    tops = [root]
    if worktree:
        if _may_cover(worktree.checkout, spec):
            spec = with_checkout(spec, root, worktree.checkout, borrowed)
            tops.append(worktree.checkout)
            guarded = (path for path in spec.protected if root in path.parents and path.is_dir())
            mounts += [Mount(path, worktree.checkout / path.relative_to(root), "read") for path in guarded]
        mounts += [Mount(private.folder / "pointer", top / ".git", "read") for top in tops]
    if writable and (hooks := _find_hooks(root, dict(settings))):
        mounts += [Mount(hooks, top / hooks.relative_to(root), "overlay") for top in tops]
    return replace(spec, mounts=(*spec.mounts, *mounts))


def _may_cover(checkout: Path, spec: SandboxSpec) -> bool:
    """Tell whether the worktree may cover the checkout. Not if that holds the home, or is writable."""
    if Path(spec.environment.get("HOME", "/")).is_relative_to(checkout):
        return False
    return not any(path == checkout or path.is_relative_to(checkout / ".git") for path in spec.writable)


def _choose_borrowed(worktree: Worktree, variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return the checkout's installed packages that the worktree may use, if it lacks its own."""
    usual = () if worktree.plan.setup else INSTALLED
    folders = [top / name for top in (worktree.checkout, worktree.source) for name in usual]
    # Set-up or not: it is on the PATH, and the worktree covers it.
    folders.append(Path(variables.get("VIRTUAL_ENV", "/")))
    inside = (folder for folder in folders if worktree.checkout in folder.parents and folder.is_dir())
    return tuple(dict.fromkeys(str(folder.relative_to(worktree.checkout)) for folder in inside))


def _read_settings(git: Git) -> list[tuple[str, str]]:
    """Return the repository's settings, and the identity that the user has there."""
    fields = git.paths("config", "-z", "--list", "--show-scope")
    settings = list(_DEFAULTS.items())
    for scope, entry in zip(fields[::2], fields[1::2], strict=True):
        key, has_value, value = entry.partition("\n")
        is_repositorys = scope in ("local", "worktree")
        is_users = scope != "command" and key.startswith(("user.", "core.hookspath"))
        if is_users or (is_repositorys and not _NOT_INHERITED.fullmatch(key)):
            settings.append((key, value if has_value else "true"))
    return [*settings, *_OVERRIDES.items()]


def _find_hooks(root: Path, settings: dict[str, str]) -> Path | None:
    """Return the folder in the working tree that the user's git takes hooks from, if there is one."""
    hooks = Path(os.path.realpath(root / settings.get("core.hookspath", "/")))
    return hooks if root in hooks.parents and hooks.relative_to(root).parts[0] != ".git" else None


def _is_vacant(folder: Path) -> bool:
    return not (folder.is_dir() and any(folder.iterdir()))
