"""Makes an inner git folder as the outer one is. No sandbox has it yet, so it is safe to write from here."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from turnkeeper.files import remove_tree
from turnkeeper.workspace.checkpoints.seeding import copy_index
from turnkeeper.workspace.git import Repository, lock_folder
from turnkeeper.workspace.private_git.folder import CONFIG, LENT, PrivateGit, Seen, State, stamp_outer
from turnkeeper.workspace.private_git.index import read_entries, set_submodules_watched
from turnkeeper.workspace.private_git.layout import UNBORN, write_git_dir, write_stashes
from turnkeeper.workspace.private_git.objects import LFS_OBJECTS
from turnkeeper.workspace.private_git.refs import Head, Refs, split_own
from turnkeeper.workspace.private_git.submodules import seed_submodules, write_placeholders

_COPIED = ("shallow", "info/exclude", "info/attributes", "refs/remotes/origin/HEAD")
_COPIED_FROM_WORKTREE = ("info/sparse-checkout", "MERGE_HEAD", "MERGE_MSG")
_GIT_CRYPT = "git-crypt"


def create_inner(private: PrivateGit, outer: Repository, branch: str | None, ignored: Iterable[str]) -> None:
    """Make the folder unless it is there. `branch` is None for a clone. Git is to ignore `ignored`."""
    private.folder.mkdir(mode=0o700, exist_ok=True)
    with lock_folder(private.folder):
        if not private.exists:
            _create(private, outer, branch, ignored)


def _create(private: PrivateGit, outer: Repository, branch: str | None, ignored: Iterable[str]) -> None:
    # A sync may begin as soon as the state is saved, and mounts this.
    (private.folder / "config").touch()
    git = outer.git()
    stamps = stamp_outer(outer)
    refs = Refs.read(git, outer.git_dir)
    stays_detached = bool(branch and refs.head == Head(None, refs.values.get(branch)))
    stores = _list_object_stores(outer.common_dir / "objects")
    # Git LFS looks for large files beside each store of objects.
    lent = {**stores, LFS_OBJECTS: str(outer.common_dir / git.config.get("lfs.storage", "lfs") / "objects")}
    if branch:
        lent |= {name: str(outer.common_dir / name) for name in ("modules", _GIT_CRYPT)}
    state = State(
        root=str(outer.root),
        git_dir=str(outer.git_dir),
        common_dir=str(outer.common_dir),
        branch=branch,
        lent=lent,
        refs=refs.values,
        users_tips={name: id for name, id in refs.values.items() if name == branch},
        inner_head=Head(branch, refs.head.commit) if stays_detached else refs.head,
        outer_head=refs.head,
        stays_detached=stays_detached,
        stashes=[] if branch else list(refs.stashes),
        merge_heads=refs.merge_heads,
    )

    inner = private.inner
    remove_tree(inner)
    head = state.inner_head if refs.head.commit else UNBORN
    # A fork has its parent's.
    inherited, stashes = split_own(git, refs.own) if branch else ({}, refs.stashes)
    write_git_dir(
        inner,
        head,
        refs.values | inherited,
        (LENT / name for name in stores),
        [("include.path", str(CONFIG))],
    )
    write_stashes(inner, stashes)
    _copy_files(outer, inner, ignored)
    entries = read_entries(git)
    set_submodules_watched(git, entries, watched=True)
    copy_index(outer.git_dir, inner)
    set_submodules_watched(git, entries, watched=False)
    if private.inherited_modules.exists():
        private.inherited_modules.rename(inner / "modules")
    else:
        seed_submodules(outer, inner, private.find_mount_point(state))
    write_placeholders(inner, private.find_mount_point(state))

    private.save_seen(Seen(private.stamp_inner(), stamps))
    private.save_index(entries)
    private.save(state)


def _copy_files(outer: Repository, inner: Path, ignored: Iterable[str]) -> None:
    for top, names in ((outer.common_dir, _COPIED), (outer.git_dir, _COPIED_FROM_WORKTREE)):
        for name in (name for name in names if (top / name).is_file()):
            (inner / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(top / name, inner / name)
    with (inner / "info" / "exclude").open("ab") as exclude:
        exclude.writelines(os.fsencode(f"\n/{name}/\n") for name in ignored)
    if (outer.common_dir / _GIT_CRYPT).is_dir():
        (inner / _GIT_CRYPT).symlink_to(LENT / _GIT_CRYPT)


def _list_object_stores(objects: Path) -> dict[str, str]:
    """Return a repository's folder of objects and those that it borrows from, each by its lent name."""
    stores = [objects]
    for store in stores:
        with contextlib.suppress(FileNotFoundError):
            lines = os.fsdecode((store / "info" / "alternates").read_bytes()).splitlines()
            found = ((store / line).resolve() for line in lines if line and not line.startswith("#"))
            stores += [path for path in found if path not in stores]
    return {f"objects{number or ''}": str(store) for number, store in enumerate(stores)}
