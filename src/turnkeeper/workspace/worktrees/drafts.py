"""Tells whether an uncommitted edit lives on in another version of its file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import Blobs, Entry, merge_text, read_blobs


def _normalize_newlines(content: bytes | None) -> bytes | None:
    """Turn CRLF into LF. Git may have stored the committed version with other line endings."""
    return None if content is None else content.replace(b"\r\n", b"\n")


@dataclass(frozen=True)
class Drafts:
    """Compares uncommitted edits with later versions.

    A draft is a version in the checkpoints, and its base the committed one, if there is any.
    """

    _git: Git
    _bases: Blobs
    _versions: Blobs

    @classmethod
    @contextmanager
    def read(
        cls, ours: Git, users: Git, bases: Iterable[Entry | None], versions: Iterable[Entry | None]
    ) -> Iterator["Drafts"]:
        with read_blobs(users, bases, ours.git_dir) as committed, read_blobs(ours, versions) as drafted:
            yield cls(ours, committed, drafted)

    def is_within(self, base: Entry | None, draft: Entry, other: bytes | None) -> bool:
        """Return whether the `other` content has all that the draft changed."""
        start = _normalize_newlines(self._bases.for_merge(base)) if base else None
        edited = _normalize_newlines(self._versions.for_merge(draft))
        other = _normalize_newlines(other)
        if edited is None or other is None or other == start:
            return False
        if base:
            return merge_text(self._git, other, start, edited) == other
        remaining = iter(other.splitlines())
        return all(line in remaining for line in edited.splitlines())

    def is_built_on(self, base: Entry | None, draft: Entry, other: bytes | None) -> bool:
        """Return whether the `other` content has each of the draft's changes, or has rewritten it."""
        if base is None or other is None:
            return other is not None
        start = _normalize_newlines(self._bases.for_merge(base))
        edited = _normalize_newlines(self._versions.for_merge(draft))
        return merge_text(
            self._git, edited, start, _normalize_newlines(other), force=True
        ) == _normalize_newlines(other)

    def is_discarded(self, base: Entry | None, draft: Entry | None, later: Entry | None) -> bool:
        """Return whether a later version drops the draft, or some of it, rather than build on it."""
        if draft in (base, later):
            return False
        if later is None or later == base:
            return True
        if base is None:
            return False
        start = _normalize_newlines(self._bases.for_merge(base))
        result = _normalize_newlines(self._versions.for_merge(later))
        if draft is None:
            return start is not None and start == result
        restored = merge_text(
            self._git, _normalize_newlines(self._versions.for_merge(draft)), start, result, force=True
        )
        return restored not in (None, result)
