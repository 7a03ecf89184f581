"""Puts a session's worktree or clone into its sandbox, with the inner git folder in place of the outer."""

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from turnkeeper.files import remove_tree, write_private
from turnkeeper.sandbox.borrowing import INSTALLED, with_checkout
from turnkeeper.sandbox.spec import Mount, SandboxSpec
from turnkeeper.workspace.checkpoints.seeding import copy_index
from turnkeeper.workspace.clones.unsaved import open_clone
from turnkeeper.workspace.git import USERS_CONFIG, Git, Repository, lock_folder
from turnkeeper.workspace.private_git.folder import LENT, PrivateGit, Seen, State, stamp_outer
from turnkeeper.workspace.private_git.index import read_entries, set_submodules_watched
from turnkeeper.workspace.private_git.layout import UNBORN, format_config, write_git_dir
from turnkeeper.workspace.private_git.objects import LFS_OBJECTS
from turnkeeper.workspace.private_git.refs import HEADS, Head, Refs
from turnkeeper.workspace.private_git.submodules import seed_submodules, write_placeholders
from turnkeeper.workspace.worktrees.worktree import Worktree

_COPIED = ("shallow", "info/exclude", "info/attributes", "refs/remotes/origin/HEAD")
_COPIED_FROM_WORKTREE = ("info/sparse-checkout", "MERGE_HEAD", "MERGE_MSG")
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


def with_own_workspace(spec: SandboxSpec, session_folder: Path, root: Path) -> SandboxSpec:
    """Add what the worktree or clone at `root` needs. The first call makes the inner folder. It blocks."""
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
    private.folder.mkdir(mode=0o700, exist_ok=True)
    with lock_folder(private.folder):
        if not private.exists:
            _create(private, repository, HEADS + worktree.branch if worktree else None, borrowed)
        state = private.load()
        _keep(private.folder / "config", format_config(settings))
        _keep(private.folder / "pointer", f"gitdir: {private.find_mount_point(state)}\n")

    writable = any(map(root.is_relative_to, spec.writable))
    mounts = private.list_mounts(state, "write" if writable else "read")
    tops = [root]
    if worktree:
        # Covering the home folder would take the user's tools away.
        if not Path(spec.environment.get("HOME", "/")).is_relative_to(worktree.checkout):
            spec = with_checkout(spec, root, worktree.checkout, borrowed)
            tops.append(worktree.checkout)
            guarded = (path for path in spec.protected if root in path.parents and path.is_dir())
            mounts += [Mount(path, worktree.checkout / path.relative_to(root), "read") for path in guarded]
        mounts += [Mount(private.folder / "pointer", top / ".git", "read") for top in tops]
    if writable and (hooks := _find_hooks(root, dict(settings))):
        mounts += [Mount(hooks, top / hooks.relative_to(root), "overlay") for top in tops]
    return replace(spec, mounts=(*spec.mounts, *mounts))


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


def _keep(file: Path, text: str) -> None:
    """Write a file unless it has that text, since replacing it would leave a running sandbox the old one."""
    content = os.fsencode(text)
    if not (file.exists() and file.read_bytes() == content):
        write_private(file, content, durable=False)


def _create(private: PrivateGit, outer: Repository, branch: str | None, borrowed: tuple[str, ...]) -> None:
    """Make the inner folder as the outer one is. No sandbox has it yet, so it is safe to write from here."""
    git = outer.git()
    inner = private.inner
    remove_tree(inner)
    stamps = stamp_outer(outer)
    refs = Refs.read(git, outer.git_dir)
    is_released = bool(branch and refs.head == Head(None, refs.values.get(branch)))
    head = Head(branch, refs.head.commit) if is_released else refs.head
    stores = _list_object_stores(outer.common_dir / "objects")
    lent = {f"objects{number or ''}": str(store) for number, store in enumerate(stores)}
    included = [("include.path", str(LENT / "config"))]
    write_git_dir(
        inner, head if head.commit else UNBORN, refs.values, (LENT / name for name in lent), included
    )
    for top, names in ((outer.common_dir, _COPIED), (outer.git_dir, _COPIED_FROM_WORKTREE)):
        for name in (name for name in names if (top / name).is_file()):
            (inner / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(top / name, inner / name)
    with (inner / "info" / "exclude").open("ab") as exclude:
        exclude.writelines(os.fsencode(f"\n/{name}/\n") for name in borrowed if _is_empty(outer.root / name))
    # Git LFS looks for large files beside each store of objects. Git-crypt looks for its key here.
    lfs_objects = outer.common_dir / git.config.get("lfs.storage", "lfs") / "objects"
    lent |= {LFS_OBJECTS: str(lfs_objects)}
    if branch:
        lent |= {name: str(outer.common_dir / name) for name in ("modules", "git-crypt")}
        if (outer.common_dir / "git-crypt").is_dir():
            (inner / "git-crypt").symlink_to(LENT / "git-crypt")

    entries = read_entries(git)
    set_submodules_watched(git, entries, watched=True)
    copy_index(outer.git_dir, inner)
    set_submodules_watched(git, entries, watched=False)
    state = State(
        root=str(outer.root),
        git_dir=str(outer.git_dir),
        common_dir=str(outer.common_dir),
        branch=branch,
        lent=lent,
        lfs_objects=str(lfs_objects),
        refs=refs.values,
        users_tips={name: id for name, id in refs.values.items() if name == branch},
        inner_head=head,
        outer_head=refs.head,
        stays_detached=is_released,
        stashes=[],
        merge_heads=refs.merge_heads,
    )
    if private.inherited_modules.exists():
        private.inherited_modules.rename(inner / "modules")
    else:
        seed_submodules(outer, inner, private.find_mount_point(state))
    write_placeholders(inner, private.find_mount_point(state))
    # With no stamps, the first sync brings a clone's stashes in.
    private.save_seen(Seen(private.stamp_inner(), {} if refs.stashes and not branch else stamps))
    private.save_index(entries)
    private.save(state)


def _is_empty(folder: Path) -> bool:
    return not (folder.is_dir() and any(folder.iterdir()))


def _list_object_stores(objects: Path) -> list[Path]:
    """Return a repository's folder of objects, and those that it borrows from."""
    stores = [objects]
    for store in stores:
        with contextlib.suppress(FileNotFoundError):
            lines = os.fsdecode((store / "info" / "alternates").read_bytes()).splitlines()
            found = ((store / line).resolve() for line in lines if line and not line.startswith("#"))
            stores += [path for path in found if path not in stores]
    return stores
