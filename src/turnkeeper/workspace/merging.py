"""Makes changes to a working tree that has edits of its own: all of them, or on a conflict none."""

from dataclasses import dataclass, field
from pathlib import Path

from turnkeeper.protocol.changes import MAX_NAMED, FileChange, FileStatus, listed
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.objects import (
    EXECUTABLE,
    FILE,
    Change,
    Entry,
    holds,
    merge_text,
    read_blobs,
    write_blob,
)
from turnkeeper.workspace.tree import Version, WorkingTree


@dataclass(frozen=True)
class Edit:
    path: str
    status: FileStatus
    entry: Entry | None


@dataclass
class Merge:
    """Changes that the tree has already are left out, so one that was cut short can be run again."""

    git: Git
    tree: WorkingTree
    edits: list[Edit] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)

    @classmethod
    def plan(cls, git: Git, changes: list[Change], root: Path) -> "Merge":
        merge = cls(git, WorkingTree(root))
        for change in changes:
            merge._consider(change)
        deleted = {edit.path for edit in merge.edits if edit.entry is None}
        for edit in merge.edits:
            if edit.status == "added" and any(
                path not in deleted for path in merge.tree.in_the_way(edit.path)
            ):
                merge.conflicts.append(edit.path)
        return merge

    def require_clean(self) -> None:
        if paths := sorted(map(printable, self.conflicts)):
            detail = f"Also edited in {self.tree.root}: {listed(paths)}."
            raise TurnkeeperError.of("changes_conflict", detail, paths=paths[:MAX_NAMED])

    def write(self, *, keep: str = "") -> list[FileChange]:
        """`keep` is a folder that stays even if it is left empty."""
        self.require_clean()
        with read_blobs(self.git, (edit.entry for edit in self.edits)) as blobs:
            # Deletions first, since a folder may become a file or a file a folder.
            for edit in sorted(self.edits, key=lambda edit: edit.entry is not None):
                if edit.entry:
                    self.tree.write(edit.path, Version(edit.entry.mode, blobs[edit.entry]))
                else:
                    self.tree.delete(edit.path, keep=keep)
        return [FileChange(printable(edit.path), edit.status) for edit in self.edits]

    def _consider(self, change: Change) -> None:
        found = self.tree.read(change.path)
        if is_version(found, change.new):
            return
        if is_version(found, change.old):
            self.edits.append(Edit(change.path, change.status, change.new))
        elif not (
            found and change.old and change.new and (both := self._both(found, change.old, change.new))
        ):
            self.conflicts.append(change.path)
        elif both != found:
            self.edits.append(
                Edit(change.path, "modified", Entry(both.mode, write_blob(self.git, both.content)))
            )

    def _both(self, found: Version, old: Entry, new: Entry) -> Version | None:
        if not {found.mode, old.mode, new.mode} <= {FILE, EXECUTABLE}:
            return None
        mode = found.mode if old.mode == new.mode else new.mode
        if old.blob == new.blob or holds(new, found.content):
            return Version(mode, found.content)
        with read_blobs(self.git, (old, new)) as blobs:
            if holds(old, found.content):
                return Version(mode, blobs[new])
            merged = merge_text(self.git, found.content, blobs[old], blobs[new])
        return None if merged is None else Version(mode, merged)


def is_version(found: Version | None, entry: Entry | None) -> bool:
    if found is None or entry is None:
        return found is None and entry is None
    return found.mode == entry.mode and holds(entry, found.content)
