"""What turns changed, apart from what the user changed before and between them."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

from turnkeeper.api.changes import FileDiff, Skipped
from turnkeeper.workspace.checkpoints.scope import Gaps
from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.git import Git, printable, split_paths
from turnkeeper.workspace.objects import (
    LINK,
    Change,
    Entry,
    compare,
    compare_each,
    merge_text,
    read_blobs,
    write_blob,
    write_tree,
)
from turnkeeper.workspace.paths import is_among


@dataclass(frozen=True)
class Changes:
    files: list[Change]
    skipped: list[Skipped]


def add_permissions(change: Change, before: Gaps, after: Gaps) -> Change:
    return replace(
        change,
        old_permissions=before.permissions_of(change.path, change.old),
        new_permissions=after.permissions_of(change.path, change.new),
    )


def sum_changes(
    store: Checkpoints,
    spans: Iterable[tuple[str, str]],
    revise: Callable[[tuple[str, str], list[Change]], list[Change]] | None = None,
) -> Changes:
    """Return the sum of what changed from the first to the second commit of each span.

    `revise` may replace a span's changes before they are added.
    """
    spans = list(spans)
    gaps = store.gaps({commit for span in spans for commit in span})
    total: dict[str, Change] = {}
    skipped: dict[str, str] = {}
    for (before, after), changes in zip(spans, compare_each(store.git, spans), strict=True):
        skipped |= gaps[before].skipped | gaps[after].skipped
        unseen = {*gaps[before].skipped, *gaps[before].ignored}
        absent = set(gaps[before].absent)
        for change in revise((before, after), changes) if revise else changes:
            path = change.path
            change = add_permissions(change, gaps[before], gaps[after])
            if change.old is None and is_among(path, unseen) and path not in absent:
                # It may have been there all along, as `.env` is when its rule goes: undo must not delete it.
                skipped.setdefault(path, "it was ignored or skipped before")
            elif change.new or path not in gaps[after].skipped:
                total[path] = _combine(store.git, total[path], change) if path in total else change
    return Changes(
        [change for _, change in sorted(total.items()) if change.old != change.new],
        [Skipped(printable(path), reason) for path, reason in sorted(skipped.items())],
    )


def _combine(git: Git, first: Change, second: Change) -> Change:
    """Combine two changes into one. What the user did between them is moved to before both."""
    start = first.old
    left = first.new
    found = second.old
    if left == found or (start is None and left and found):
        return replace(second, old=start, old_permissions=first.old_permissions)
    moved = move_edit_first(git, first, second, force=True)
    return replace(second, old=moved) if moved else second


def move_edit_first(git: Git, first: Change, second: Change, *, force: bool) -> Entry | None:
    """Return the file as it was before both changes, with the edit that was made between them.

    None if that cannot be merged. With `force`, the edit wins where it overlaps the first change.
    """
    start = first.old
    left = first.new
    found = second.old
    if not (start and left and found) or LINK in (start.mode, left.mode, found.mode):
        return None
    with read_blobs(git, (start, left, found)) as blobs:
        merged = merge_text(git, *map(blobs.for_merge, (start, left, found)), force=force)
    if merged is None:
        return None
    mode = start.mode if left.mode == found.mode else found.mode
    return Entry(mode, write_blob(git, merged))


class Patch:
    """Changes as a git patch."""

    def __init__(self, git: Git, changes: list[Change], trees: tuple[str, str] | None = None) -> None:
        self._git = git
        self._changes = changes
        # Before and after.
        self.trees = trees or (
            write_tree(git, {change.path: change.old for change in changes}),
            write_tree(git, {change.path: change.new for change in changes}),
        )
        self._command = ("diff-tree", "-r", "--no-renames", *self.trees)

    @classmethod
    def between(cls, git: Git, old: str, new: str) -> Self:
        """Return the patch from one commit or tree to another."""
        return cls(git, compare(git, old, new), (old, new))

    @property
    def paths(self) -> list[str]:
        return [change.path for change in self._changes]

    def files(self) -> list[FileDiff]:
        counts = {}
        for line in split_paths(self._git.run(*self._command, "--numstat", "-z")):
            added, deleted, path = line.split("\t", 2)
            counts[path] = (None, None) if added == "-" else (int(added), int(deleted))
        return [
            FileDiff(printable(change.path), change.status, *counts.get(change.path, (None, None)))
            for change in self._changes
        ]

    def exact(self) -> bytes:
        """Return the patch byte for byte, for `git apply`."""
        return self._git.run(*self._command, "--patch", "--binary")

    def readable(self, limit: int, paths: Iterable[str] = (), context: int = 3) -> tuple[str, bool]:
        """Return whole lines up to `limit` bytes, and whether there were more. By default, of all paths."""
        pathspecs = (f":(top,literal){path}" for path in paths)
        with tempfile.TemporaryFile(dir=self._git.git_dir) as spool:
            self._git.run(*self._command, "--patch", f"--unified={context}", "--", *pathspecs, output=spool)
            spool.seek(0)
            text = spool.read(limit)
            more = bool(spool.read(1))
        return (text[: text.rfind(b"\n") + 1] if more else text).decode(errors="replace"), more
