"""Makes changes to a working tree that has edits of its own: all of them, or on a conflict none."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from turnkeeper.api.changes import MAX_NAMED, FileChange
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.formatting import join_names
from turnkeeper.nofollow import FolderPermissions
from turnkeeper.workspace.checkpoints.scope import set_executable
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.objects import (
    EXECUTABLE,
    FILE,
    MAX_MERGED_BYTES,
    Change,
    Entry,
    detect_algorithm,
    merge_text,
    read_blobs,
    write_blob,
)
from turnkeeper.workspace.trash.entries import Edit, Record
from turnkeeper.workspace.trash.rewriting import ChangedMeanwhile, Rewriter
from turnkeeper.workspace.tree import Version, WorkingTree

T = TypeVar("T")

ATTEMPTS = 3


def conflict(what: str, paths: list[str], hint: str | None = None) -> TurnkeeperError:
    names = sorted(map(printable, paths))
    return TurnkeeperError.of(
        "changes_conflict", f"{what}: {join_names(names)}.", hint=hint, paths=names[:MAX_NAMED]
    )


def retry_on_change(plan_and_write: Callable[[], T]) -> T:
    """Start again when a file is saved meanwhile, so that the new plan merges it or names it."""
    for _ in range(ATTEMPTS):
        try:
            return plan_and_write()
        except ChangedMeanwhile as changed:
            path = changed.path
    raise conflict("Being written to", [path], hint="No file was changed. Try again once it has settled.")


def describe(edits: list[Edit]) -> list[FileChange]:
    return [FileChange(printable(edit.path), Change(edit.path, edit.old, edit.new).status) for edit in edits]


@dataclass
class Merge:
    """A planned set of edits to a working tree.

    Changes that the tree has already are left out, so one that was cut short can be run again.
    """

    git: Git
    tree: WorkingTree
    edits: list[Edit] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)

    @classmethod
    def plan(cls, git: Git, changes: list[Change], root: Path) -> "Merge":
        merge = cls(git, WorkingTree(root))
        for change in changes:
            merge._consider(change)
        deleted = {edit.path for edit in merge.edits if edit.new is None}
        added = (edit.path for edit in merge.edits if edit.old is None)
        blocked = {path for path in added if not deleted.issuperset(merge.tree.find_obstacles(path))}
        merge.edits = [edit for edit in merge.edits if edit.path not in blocked]
        merge.conflicts += blocked
        return merge

    def require_clean(self, but_for: Container[str] = ()) -> None:
        if paths := [path for path in self.conflicts if path not in but_for]:
            raise conflict(f"Also edited in {self.tree.root}", paths)

    def write(
        self, rewriter: Rewriter, folders: FolderPermissions, then: Callable[[], None] = lambda: None
    ) -> Record | None:
        with read_blobs(self.git, (edit.new for edit in self.edits)) as blobs:
            return rewriter.rewrite(self.edits, blobs.chunks, folders, then)

    def _consider(self, change: Change) -> None:
        either = change.old or change.new
        assert either
        found = self.tree.version(change.path, detect_algorithm(either.blob))
        present = found.entry if found else None
        result = change.new
        if present not in (change.old, change.new):
            result = (
                found
                and change.old
                and change.new
                and self._merge_file(change.path, found, change.old, change.new)
            )
            if not result:
                self.conflicts.append(change.path)
                return
        permissions = _choose_permissions(change, found, result)
        if result != present or (found and permissions not in (None, found.permissions)):
            if result and present and result.blob == present.blob:
                # Only the mode changes, and no checkpoint need hold this content.
                result = Entry(result.mode, self._store(change.path))
            self.edits.append(Edit(change.path, present, result, permissions))

    def _store(self, path: str) -> str:
        try:
            with self.tree.open(path) as file:
                return write_blob(self.git, file)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise ChangedMeanwhile(path) from error

    def _merge_file(self, path: str, found: Version, old: Entry, new: Entry) -> Entry | None:
        present = found.entry
        if not {present.mode, old.mode, new.mode} <= {FILE, EXECUTABLE}:
            return None
        mode = present.mode if old.mode == new.mode else new.mode
        if new.blob in (old.blob, present.blob):
            return Entry(mode, present.blob)
        if old.blob == present.blob:
            return Entry(mode, new.blob)
        with read_blobs(self.git, (old, new)) as blobs:
            ours = self.tree.read(path, MAX_MERGED_BYTES)
            merged = merge_text(self.git, ours, blobs.for_merge(old), blobs.for_merge(new))
        return None if merged is None else Entry(mode, write_blob(self.git, merged))


def _choose_permissions(change: Change, found: Version | None, result: Entry | None) -> int | None:
    """Return a merged file's permissions.

    None leaves a file its own: it gets others only where the change set them and nobody else has.
    """
    wanted = change.new_permissions
    if wanted is None or result is None or found is None or found.entry.mode not in (FILE, EXECUTABLE):
        return wanted
    if change.old_permissions == wanted or change.old_permissions != found.permissions:
        return None
    return (
        wanted
        if change.new and result.mode == change.new.mode
        else set_executable(wanted, result.mode == EXECUTABLE)
    )
