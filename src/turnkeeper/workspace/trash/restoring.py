"""Puts a trash entry's files and commits back."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.api.changes import FileChange
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.nofollow import usual_permissions
from turnkeeper.workspace.committed import is_on_users_ref
from turnkeeper.workspace.git import Git, Repository, printable
from turnkeeper.workspace.merging import conflict, describe, retry_on_change
from turnkeeper.workspace.objects import CHUNK, LINK, Entry
from turnkeeper.workspace.snapshot.status import resolve_commit
from turnkeeper.workspace.trash.entries import (
    ALGORITHM,
    BUNDLE,
    Cause,
    Edit,
    KeptFile,
    Record,
    Trash,
    TrashEntry,
)
from turnkeeper.workspace.trash.rewriting import Rewriter
from turnkeeper.workspace.tree import WorkingTree


@dataclass(frozen=True)
class Restored:
    files: list[FileChange]
    branches: list[str]
    # What the files replaced.
    trashed: Record | None


def restore(trash: Trash, cause: Cause, entry: TrashEntry, record: Record, folder: Path | None) -> Restored:
    """Write the files under `folder`, which an entry with nothing but commits does not need."""
    if folder is None and any(file.path != BUNDLE for file in record.files):
        raise _nowhere(record)
    branches = _restore_branches(entry, record, folder)
    files = [file for file in record.files if not (branches and file.path == BUNDLE)]
    if not files:
        return Restored([], branches, None)
    if folder is None:
        raise _nowhere(record)
    tree = WorkingTree(folder)

    def read(content: Entry) -> Iterator[bytes]:
        with entry.blob(content).open("rb") as file:
            yield from iter(lambda: file.read(CHUNK), b"")

    def plan_and_write() -> Restored:
        edits = _plan(tree, files)
        return Restored(describe(edits), branches, Rewriter(trash, cause, folder, set()).rewrite(edits, read))

    restored = retry_on_change(plan_and_write)
    for empty in record.empty_folders:
        with contextlib.suppress(NotADirectoryError), tree.parent(f"{empty}/", create=usual_permissions):
            pass
    return restored


def _nowhere(record: Record) -> TurnkeeperError:
    detail = f"{record.id} came from {printable(record.root)}, which is gone."
    return TurnkeeperError.of("invalid_request", detail, hint="Name a folder with -C, or a session with -s.")


def _plan(tree: WorkingTree, files: list[KeptFile]) -> list[Edit]:
    """Plan the edits that restore the files.

    Whatever is in a file's way is removed, and so goes to the trash. A link is never followed.
    """
    # A submodule's `.git` file says where its repository is, so the one that is there stays.
    files = [
        file
        for file in files
        if not (Path(file.path).name == ".git" and os.path.lexists(tree.root / file.path))
    ]
    obstacles = {path for file in files for path in tree.find_obstacles(file.path)}
    if in_git := [path for path in obstacles if ".git" in path.split("/")]:
        raise conflict(f"A repository in {tree.root} is in the way", in_git, "Name another folder with -C.")
    edits = []
    for path in sorted(obstacles):
        if found := tree.version(path, ALGORITHM):
            edits.append(Edit(path, found.entry, None))
    for file in files:
        found = tree.version(file.path, ALGORITHM)
        permissions = None if file.entry.mode == LINK else file.permissions
        if found is None or found.entry != file.entry or permissions not in (None, found.permissions):
            edits.append(Edit(file.path, found.entry if found else None, file.entry, permissions))
    if special := [edit.path for edit in edits if edit.old and not edit.old.blob]:
        raise conflict(
            f"Not a regular file in {tree.root}", special, "Remove it, or name another folder with -C."
        )
    return edits


def _restore_branches(entry: TrashEntry, record: Record, folder: Path | None) -> list[str]:
    """Give the bundle's commits branches, in their own repository or else in the folder's."""
    if record.git_dir is None:
        return []
    bundle = next(entry.blob(file.entry) for file in record.files if file.path == BUNDLE)
    repository = Repository.find(folder) if folder else None
    for git_dir in (Path(record.git_dir), *([repository.common_dir] if repository else [])):
        git = Git(git_dir, git_dir)
        if git_dir.exists() and not (unbundled := git.attempt("bundle", "unbundle", str(bundle))).returncode:
            tips = _find_tips(git, unbundled.stdout.decode(errors="replace"))
            # A branch names its commit, rather than HEAD or a tag beside it.
            names = dict(sorted(tips, key=lambda tip: tip[1].startswith("refs/heads/")))
            return [_create_branch(git, commit, ref) for commit, ref in names.items()]
    return []


def _find_tips(git: Git, listing: str) -> Iterator[tuple[str, str]]:
    """Yield the commit and the name of each of a bundle's refs that needs a branch."""
    for line in listing.splitlines():
        target, ref = line.split(" ", 1)
        if not ref.startswith("refs/tags/"):
            yield target, ref
        # A clone also has its remote's tags. And a tag need not lead to a commit.
        elif (commit := resolve_commit(git, target)) and not is_on_users_ref(git, commit):
            yield commit, ref


def _create_branch(git: Git, commit: str, ref: str) -> str:
    name = ref.removeprefix("refs/heads/")
    if not name.startswith(("turnkeeper/", "turnkeeper-")) or resolve_commit(git, ref) not in (None, commit):
        name = f"turnkeeper-restored-{commit[:12]}"
    if resolve_commit(git, f"refs/heads/{name}") is None:
        git.run("update-ref", f"refs/heads/{name}", commit, "")
    return name
