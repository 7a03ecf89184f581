"""Moves what a removed session had to the trash: its worktree or clone, and what its checkpoints saved."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.checkpoints.originals import Original, find_originals
from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.committed import committed_entries, find_past_entries, is_committed
from turnkeeper.workspace.copies import copy_folder
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import EXECUTABLE, FILE, LINK, Entry, find_missing_blobs, read_blobs
from turnkeeper.workspace.paths import list_parent_folders
from turnkeeper.workspace.private_git.folder import PrivateGit
from turnkeeper.workspace.regenerable import find_regenerable, holds_repository
from turnkeeper.workspace.snapshot.state import decode_path
from turnkeeper.workspace.snapshot.status import read_status
from turnkeeper.workspace.trash.entries import BUNDLE, EXTRAS, Cause, Trash, TrashEntry
from turnkeeper.workspace.tree import WorkingTree


@dataclass(frozen=True)
class Commits:
    """The commits that go with a working tree, as arguments of `git rev-list`."""

    git: Git
    revisions: Sequence[str]
    # Where to put them back.
    git_dir: Path

    def exist(self) -> bool:
        return bool(self.git.attempt("rev-list", "-1", *self.revisions, "--").stdout)


def move_to_trash(
    trash: Trash, cause: Cause, root: Path, git: Git | None, committed: set[Entry], commits: Commits | None
) -> None:
    """Move a whole working tree to the trash in one step, so that a crash never leaves half of it.

    If anything cannot be kept, the tree stays where it is.
    """
    bundled = commits if commits and commits.exist() else None
    entry = trash.begin(
        cause,
        root,
        committed,
        disposable=[".git", *_list_regenerable(git)],
        root_removed=True,
        git_dir=bundled.git_dir if bundled else None,
    )
    try:
        if bundled:
            with entry.adding(BUNDLE) as file:
                bundled.git.run("bundle", "create", "--quiet", "-", *bundled.revisions, output=file)
        if git:
            _keep_from_git_folder(entry, git)
        for name, folder in PrivateGit(root.parent.parent).list_unsynced().items():
            copy_folder(folder, entry.added / EXTRAS / name)
        if os.path.lexists(root):
            root.rename(entry.tree)
        entry.close()
    except Exception:
        if entry.record() is None:
            if entry.pending() and entry.tree.exists():
                entry.tree.rename(root)
            entry.remove()
        raise


def _list_regenerable(git: Git | None) -> list[str]:
    if git:
        with contextlib.suppress(TurnkeeperError):
            folders = (folder for folder in find_regenerable(git) if not holds_repository(folder))
            return [str(folder.relative_to(git.folder)) for folder in folders]
    return []


def _keep_from_git_folder(entry: TrashEntry, git: Git) -> None:
    """Keep submodules' repositories, and content that is staged but no longer in its file."""
    assert git.git_dir
    if (modules := git.git_dir / "modules").is_dir():
        shutil.copytree(modules, entry.added / EXTRAS / "modules.git", symlinks=True)
    if git.attempt("status", "--porcelain", "--untracked-files=no").returncode:
        # It is damaged, and has no staged content to give.
        return
    changed_since = [item for item in read_status(git) if item.code[1] != " "]
    staged = {
        f"{EXTRAS}/staged/{decode_path(item.path)}": Entry(item.mode, item.object)
        for change in changed_since
        for item in change.staged
        if not item.stage and item.mode in (FILE, EXECUTABLE)
    }
    _add_blobs(entry, git, {path: (blob, None) for path, blob in staged.items()})


def trash_originals(trash: Trash, cause: Cause, store: Checkpoints, checkout: Path) -> None:
    """Keep the user's versions that turns replaced or deleted, before the checkpoints that hold them go."""
    tree = WorkingTree(checkout)

    def is_in_checkout(original: Original) -> bool:
        found = tree.version(original.path, store.algorithm)
        return bool(
            found and found.entry == original.entry and original.permissions in (None, found.permissions)
        )

    originals = [original for original in find_originals(store) if not is_in_checkout(original)]
    files = _name_originals(_drop_committed(Git(checkout), originals))
    if not files:
        return
    entry = trash.begin(cause, checkout, set(), root_removed=checkout.is_relative_to(store.folder.parent))
    try:
        _add_blobs(entry, store.git, files)
        entry.close()
    except Exception:
        entry.remove()
        raise


def _drop_committed(git: Git, originals: list[Original]) -> list[Original]:
    """Leave out what git can give back, since restoring it would revert the user's later commits."""
    committed = committed_entries(git, "HEAD") if originals else set()
    committed |= find_past_entries(git, {each.path for each in originals if each.entry not in committed})
    return [each for each in originals if not is_committed(each.entry, each.permissions, committed)]


def _name_originals(originals: list[Original]) -> dict[str, tuple[Entry, int | None]]:
    """Give the latest version its path, and a numbered folder to each that a later one is in the way of."""
    files: dict[str, tuple[Entry, int | None]] = {}
    folders: set[str] = set()
    for number, (path, entry, permissions) in reversed(list(enumerate(originals, 1))):
        name = path
        if (
            path in files
            or f"{path}/" in folders
            or any(folder[:-1] in files for folder in list_parent_folders(path))
        ):
            name = f"{EXTRAS}/earlier/{number}/{path}"
        files[name] = (entry, permissions)
        folders.update(list_parent_folders(name))
    return files


def _add_blobs(entry: TrashEntry, git: Git, files: dict[str, tuple[Entry, int | None]]) -> None:
    missing = find_missing_blobs(git, (blob.blob for blob, _ in files.values()))
    files = {path: file for path, file in files.items() if file[0].blob not in missing}
    with read_blobs(git, (blob for blob, _ in files.values()), entry.folder) as blobs:
        for path, (blob, permissions) in files.items():
            if blob.mode == LINK:
                (entry.added / path).parent.mkdir(parents=True, exist_ok=True)
                (entry.added / path).symlink_to(os.fsdecode(b"".join(blobs.chunks(blob))))
                continue
            with entry.adding(path, permissions or (0o755 if blob.mode == EXECUTABLE else 0o644)) as file:
                file.writelines(blobs.chunks(blob))
