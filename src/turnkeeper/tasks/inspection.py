"""Judges a commit from outside the sandbox, where the agent has no say. Calls block."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.tasks import DiffStat
from turnkeeper.formatting import join_names
from turnkeeper.redaction import Redactor
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.objects import SUBMODULE, Change, compare, scratch_folder
from turnkeeper.workspace.secrets import GIT_CRYPT_HEADER, OVERLAP, explain_suspicion, explain_unfiltered
from turnkeeper.workspace.snapshot.filters import find_filters
from turnkeeper.workspace.snapshot.objects import read_objects

ALWAYS_PROTECTED = "/turnkeeper.toml"
_CONFLICT_MARKER = re.compile(rb"^\+(<{7}|>{7}) ", re.MULTILINE)


@dataclass(frozen=True)
class Work:
    """The changes from `base` to `commit`."""

    git: Git
    base: str
    commit: str
    tree: str

    @classmethod
    def at_head(cls, git: Git, base: str, parent: str) -> Self:
        """Return the work at HEAD. Raises unless that is `parent`, or one commit on it."""
        commit, tree, *parents = git.text("log", "-1", "--format=%H %T %P", "HEAD", "--").split()
        if commit != parent and parents != [parent]:
            raise TurnkeeperError.of("git_failed", "The task's commit did not come out of its sandbox.")
        return cls(git, base, commit, tree)

    def measure(self) -> DiffStat:
        """Count the changed files and lines."""
        rows = [line.split("\t") for line in self.git.paths(*self._diff("-z", "--numstat"))]
        texts = [row for row in rows if row[0] != "-"]
        return DiffStat(
            files=len(rows),
            additions=sum(int(row[0]) for row in texts),
            deletions=sum(int(row[1]) for row in texts),
            binary_files=len(rows) - len(texts),
        )

    def explain_refusal(
        self, protect: Sequence[str], prefix: str, conflicts: Sequence[str], redactor: Redactor
    ) -> str | None:
        """Say why the commit must not be delivered. `prefix` leads to the task's folder."""
        changes = compare(self.git, self.base, self.commit)
        changed = [change.path for change in changes]
        objections = {
            "It changes protected paths": self._find_protected(protect, prefix),
            "It has conflict markers": [
                path for path in conflicts if path in changed and _CONFLICT_MARKER.search(self._patch(path))
            ],
            "It adds what looks like a secret": [
                f"{path} ({reason})" for path, reason in self._find_secrets(changes, redactor).items()
            ],
            "It has a repository inside it, whose files would be left out": [
                change.path for change in changes if self._is_embedded(change, changed)
            ],
        }
        found = (f"{what}: {printable(join_names(paths))}." for what, paths in objections.items() if paths)
        return " ".join(found) or None

    def _diff(self, *flags: str) -> tuple[str, ...]:
        return ("diff-tree", "-r", "--no-renames", *flags, self.base, self.commit, "--")

    def _patch(self, path: str) -> bytes:
        return self.git.run(*self._diff("--patch", "--text", "--unified=0"), f":(top,literal){path}")

    def _find_protected(self, protect: Sequence[str], prefix: str) -> list[str]:
        pathspecs = _to_pathspecs((ALWAYS_PROTECTED, *protect), prefix)
        return self.git.paths(*self._diff("-z", "--name-only"), *pathspecs)

    @staticmethod
    def _is_embedded(change: Change, changed: list[str]) -> bool:
        is_new = change.old is None or change.old.mode != SUBMODULE
        return bool(change.new and change.new.mode == SUBMODULE and is_new and ".gitmodules" not in changed)

    def _find_secrets(self, changes: list[Change], redactor: Redactor) -> dict[str, str]:
        by_blob: dict[str, list[Change]] = {}
        for change in changes:
            if change.new and change.new.mode != SUBMODULE:
                by_blob.setdefault(change.new.blob, []).append(change)
        filters = self._find_filters([change.path for change in changes])
        new_paths = (change.path for change in changes if change.old is None)
        reasons = {path: "its name holds one" for path in new_paths if redactor.spans(path)}
        for blob, is_first, window in self._read_windows(list(by_blob)):
            for change in by_blob[blob]:
                path = change.path
                unfiltered = is_first and explain_unfiltered(filters.get(path, ""), window, stored=True)
                if reason := reasons.get(path) or unfiltered or self._suspect(change, window, redactor):
                    reasons[path] = reason
        return reasons

    def _read_windows(self, blobs: list[str]) -> Iterator[tuple[str, bool, bytes]]:
        """Yield overlapping pieces of each blob, and whether each is its first. Ciphertext is left out."""
        current = None
        tail = b""
        is_encrypted = False
        for blob, _, piece in read_objects(self.git, blobs):
            is_first = blob != current
            if is_first:
                current = blob
                tail = b""
                is_encrypted = piece.startswith(GIT_CRYPT_HEADER)
            if not is_encrypted:
                yield blob, is_first, tail + piece
            tail = piece[-OVERLAP:]

    def _suspect(self, change: Change, window: bytes, redactor: Redactor) -> str | None:
        """Of a file that the user has committed, only the new lines count, and not its name."""
        if change.old is None:
            return explain_suspicion(change.path, window, redactor)
        if not explain_suspicion("", window, redactor):
            return None
        added = (line[1:] for line in self._patch(change.path).splitlines(True) if line.startswith(b"+"))
        return explain_suspicion("", b"".join(added), redactor)

    def _find_filters(self, paths: list[str]) -> dict[str, str]:
        """Return each path's filter, also where the commit takes it away."""
        filters = find_filters(self.git, paths)
        if any(path.rpartition("/")[2] == ".gitattributes" for path in paths):
            with scratch_folder(self.git) as folder:
                before = replace(self.git, index=folder / "index")
                before.run("read-tree", self.base)
                filters |= find_filters(before, paths, as_staged=True)
        return filters


def find_unmatched(git: Git, commit: str, protect: Sequence[str], prefix: str) -> list[str]:
    """Return the patterns that match no file of a commit."""
    if not protect:
        return []
    empty_tree = git.text("hash-object", "-t", "tree", os.devnull)
    listing = ("diff-tree", "-r", "-z", "--name-only", empty_tree, commit, "--")
    return [pattern for pattern in protect if not git.paths(*listing, *_to_pathspecs([pattern], prefix))]


def _to_pathspecs(patterns: Sequence[str], prefix: str) -> list[str]:
    return [f":(top,glob){glob}" for pattern in patterns for glob in _expand(pattern, prefix)]


def _expand(pattern: str, prefix: str) -> Iterator[str]:
    """Yield git's globs for a pattern that reads as a line of `.gitignore` does.

    It applies both at the top of the repository and in the task's folder.
    """
    path = pattern.removeprefix(".").strip("/") if pattern.startswith("./") else pattern.strip("/")
    anchored = "/" in pattern.rstrip("/")
    escaped = re.sub(r"[*?[\\]", r"\\\g<0>", prefix)
    for start in {"", escaped} if anchored else {"**/"}:
        yield f"{start}{path}/**".lstrip("/")
        yield from [f"{start}{path}"] if path else ()
