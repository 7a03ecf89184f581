"""Fast-forwards the user's checkout: its files, then its index, then its branch. No hook or filter runs.

Moving the branch is what counts. After a crash, `recover` brings the files and the index into line with it.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import remove_tree, write_private
from turnkeeper.workspace import path_json
from turnkeeper.workspace.committed import committed_entries
from turnkeeper.workspace.git import Git, Repository, join_paths, lock_folder
from turnkeeper.workspace.merging import conflict, retry_on_change
from turnkeeper.workspace.objects import CHUNK, SUBMODULE, Change, Entry, compare, detect_algorithm
from turnkeeper.workspace.paths import list_parent_folders
from turnkeeper.workspace.snapshot.filters import find_filters
from turnkeeper.workspace.snapshot.state import ABSENT, decode_path, encode_path
from turnkeeper.workspace.snapshot.status import (
    query_git,
    read_index,
    read_status,
    resolve_commit,
)
from turnkeeper.workspace.trash.entries import Cause, Edit, Record, Trash
from turnkeeper.workspace.trash.rewriting import Rewriter
from turnkeeper.workspace.tree import WorkingTree

_FOLDER = "fast-forwards"
_PENDING = "pending.json"
_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "index.lock")


class BranchMoved(Exception):
    """HEAD is no longer where the caller found it. Nothing has changed."""


class Move(Struct, frozen=True):
    ref: str
    old: str
    new: str
    cause: Cause


class _Pending(Struct, frozen=True):
    """The content of `pending.json`, which exists from before the first write until after the last."""

    root: str
    git_dir: str
    move: Move
    edits: list[Edit]
    version: Literal[1] = 1


def is_ancestor(git: Git, ancestor: str, commit: str) -> bool:
    return git.attempt("merge-base", "--is-ancestor", ancestor, commit).returncode == 0


def fast_forward(data_folder: Path, repository: Repository, move: Move) -> Record | None:
    """Make the move, or change nothing. Returns what went to the trash. It blocks."""
    with _open_checkout(data_folder, repository.root, repository.git_dir) as checkout:
        return retry_on_change(lambda: checkout.advance(move))


def recover(data_folder: Path) -> None:
    """Settle the moves that a crash cut short. Call it after the trash has recovered. It blocks."""
    for folder in (data_folder / _FOLDER).glob("*"):
        if (pending := _read_pending(folder)) and os.path.isdir(pending.git_dir):
            with _open_checkout(data_folder, Path(pending.root), Path(pending.git_dir)):
                pass


def _read_pending(folder: Path) -> _Pending | None:
    try:
        return path_json.decode((folder / _PENDING).read_bytes(), _Pending)
    except FileNotFoundError:
        return None


@contextmanager
def _open_checkout(data_folder: Path, root: Path, git_dir: Path) -> Iterator["_Checkout"]:
    """Have a checkout to ourselves, with no move left half done in it before or after."""
    folder = data_folder / _FOLDER / hashlib.sha256(os.fsencode(git_dir)).hexdigest()[:32]
    with lock_folder(git_dir) as lock:
        checkout = _Checkout(Git(root, git_dir, locks=(lock,)), git_dir, folder, Trash(data_folder))
        checkout.settle()
        try:
            yield checkout
        finally:
            checkout.settle()


@dataclass(frozen=True)
class _Checkout:
    git: Git
    git_dir: Path
    # Ours: it has `pending.json`, and the new files as git writes them.
    folder: Path
    trash: Trash

    @property
    def tree(self) -> WorkingTree:
        return WorkingTree(self.git.folder)

    def advance(self, move: Move) -> Record | None:
        self._require_ready(move)
        changes = compare(self.git, move.old, move.new)
        # Read before the status is, so that no later save passes for a clean file.
        present = {change.path: _read_entry(self.tree, change.path, move) for change in changes}
        drafts = self._write_drafts(move, changes)
        if in_the_way := self._find_local_work(changes, present):
            what = f"Your uncommitted, untracked or ignored work in {self.git.folder} is in the way"
            raise conflict(what, list(in_the_way), "No file was changed. Commit, stash or move it.")
        edits = [Edit(path, old, _read_entry(drafts, path, move)) for path, old in present.items()]
        edits = [edit for edit in edits if edit.old != edit.new]
        pending = _Pending(str(self.git.folder), str(self.git_dir), move, edits)
        write_private(self.folder / _PENDING, path_json.encode(pending))

        def move_branch() -> None:
            self._require_ready(move)
            self._stage(changes, move)
            reason = f"turnkeeper {move.cause.operation}: Fast-forward"
            if self.git.attempt("update-ref", "-m", reason, move.ref, move.new, move.old).returncode:
                self._require_ready(move)
                raise TurnkeeperError.of("git_failed", f"{move.ref} is locked, or cannot be written.")

        trashed = self._rewrite(move, edits, drafts, then=move_branch)
        (self.folder / _PENDING).unlink()
        return trashed

    def settle(self) -> None:
        """Finish a move whose branch has moved, and take back any other. The trash has put the files back."""
        if pending := _read_pending(self.folder):
            move = pending.move
            changes = compare(self.git, move.old, move.new)
            if is_ancestor(self.git, move.new, "HEAD"):
                left = [edit for edit in pending.edits if _read_entry(self.tree, edit.path, move) == edit.old]
                self._rewrite(move, left, self._write_drafts(move, changes))
            elif resolve_commit(self.git, "HEAD") == move.old:
                index = read_index(self.git)
                staged = {decode_path(path): Entry(each.mode, each.object) for path, each in index.items()}
                self._stage([each.reversed() for each in changes if staged.get(each.path) == each.new], move)
        remove_tree(self.folder)

    def _require_ready(self, move: Move) -> None:
        ref = query_git(self.git, "symbolic-ref", "--quiet", "HEAD")
        if (ref, resolve_commit(self.git, "HEAD")) != (encode_path(move.ref), move.old):
            raise BranchMoved
        if found := [name for name in _UNDER_WAY if (self.git_dir / name).exists()]:
            hint = "No file was changed. Finish or abort what git is doing there."
            raise conflict(f"Git is at work in {self.git.folder}, whose git folder has", found, hint)

    def _write_drafts(self, move: Move, changes: list[Change]) -> WorkingTree:
        """Check the new files out apart, with the line endings and encodings that the new commit asks for."""
        root = self.folder / "files"
        remove_tree(root)
        root.mkdir(mode=0o700, parents=True)
        git = replace(self.git, folder=root, index=self.folder / "index")
        git.run("read-tree", move.new)
        paths = [change.path for change in changes]
        special = {*find_filters(self.git, paths), *find_filters(git, paths, as_staged=True)}
        special |= {c.path for c in changes if any(e and e.mode == SUBMODULE for e in (c.old, c.new))}
        if special:
            hint = f"No file was changed. Run `git merge --ff-only {move.new[:12]}` yourself."
            raise conflict("Only your own git can write a submodule or a filtered file", list(special), hint)
        written = join_paths(change.path for change in changes if change.new)
        git.run("checkout-index", "-z", "--stdin", input=written)
        return WorkingTree(root)

    def _find_local_work(self, changes: list[Change], present: dict[str, Entry | None]) -> set[str]:
        """Return the paths that git could not give back, and that the changes would overwrite."""
        edited = {decode_path(entry.path) for entry in read_status(self.git) if entry.tracked}
        edited |= {decode_path(path) for path, entry in read_index(self.git).items() if entry.unwatched}
        deleted = {change.path for change in changes if change.new is None}
        added = {change.path for change in changes if change.old is None}
        found = edited.intersection(present)
        found |= {path for path in edited if not added.isdisjoint(_list_parents(path))}
        for path in added:
            found |= {path} if present[path] else set(self.tree.find_obstacles(path)) - deleted
            found |= edited.intersection(_list_parents(path))
        return found

    def _rewrite(
        self, move: Move, edits: list[Edit], drafts: WorkingTree, then: Callable[[], None] = lambda: None
    ) -> Record | None:
        paths = {edit.new: edit.path for edit in edits}

        def read(entry: Entry) -> Iterator[bytes]:
            with drafts.open(paths[entry]) as file:
                yield from iter(lambda: file.read(CHUNK), b"")

        rewriter = Rewriter(self.trash, move.cause, self.git.folder, committed_entries(self.git, move.old))
        return rewriter.rewrite(edits, read, then=then)

    def _stage(self, changes: list[Change], move: Move) -> None:
        if not changes:
            return
        absent = Entry(ABSENT, "0" * len(move.old))
        # Deletions first, since a folder may become a file.
        ordered = sorted(changes, key=lambda change: change.new is not None)
        lines = (f"{' '.join(change.new or absent)}\t{change.path}" for change in ordered)
        self.git.run("update-index", "-z", "--index-info", input=join_paths(lines))
        self.git.attempt("update-index", "-q", "--ignore-submodules", "--refresh")


def _read_entry(tree: WorkingTree, path: str, move: Move) -> Entry | None:
    found = tree.version(path, detect_algorithm(move.old))
    return found.entry if found else None


def _list_parents(path: str) -> list[str]:
    return [folder.removesuffix("/") for folder in list_parent_folders(path)]
