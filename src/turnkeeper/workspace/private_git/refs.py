"""Reads and writes the refs of either git folder. What the inner one says is checked, not trusted."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import write_private
from turnkeeper.workspace.git import Git, join_paths
from turnkeeper.workspace.snapshot.objects import as_lines
from turnkeeper.workspace.tree import WorkingTree

HEADS = "refs/heads/"
REMOTES = "refs/remotes/"
STASH = "refs/stash"
# Where the outer folder keeps the stashes and branches that only the session has. Git shows these refs in
# that one worktree, and removes them with it.
OWN = "refs/worktree/turnkeeper/"
# In the checkout, `git gc` does not see those. So each session has a ref here for each of their objects.
KEPT = "refs/turnkeeper-kept/"
_SYNCED = (HEADS, REMOTES, "refs/tags/", "refs/notes/")

_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# A turn's end waits for this, and git waits for ever on a FIFO.
READ_TIMEOUT = 120
# For reflogs.
_LOGGER = {
    "GIT_COMMITTER_NAME": "Turnkeeper",
    "GIT_COMMITTER_EMAIL": "sync@turnkeeper.invalid",
}


class Head(Struct, frozen=True):
    # None if it is detached.
    ref: str | None
    # None on a branch that has no commit yet.
    commit: str | None


@dataclass
class Refs:
    """One git folder's refs. Its methods change both the folder and this record."""

    git: Git
    # Where the folder is on this machine.
    folder: Path
    values: dict[str, str]
    own: dict[str, str]
    kept: dict[str, str]
    head: Head
    # Each one's message, newest first.
    stashes: dict[str, str]
    merge_heads: list[str]
    written: bool = False

    @classmethod
    def read(cls, git: Git, folder: Path) -> Self:
        format = "--format=%(objectname) %(refname) %(if)%(symref)%(then)->%(else)%(HEAD)%(end)"
        listing = os.fsdecode(git.run("for-each-ref", format, timeout=READ_TIMEOUT))
        found = re.findall(r"^(\S+) ([^ \n]+) ([* ])$", listing, re.MULTILINE)
        values = {name: require_id(id) for id, name, _ in found}
        current = (Head(name, id) for id, name, mark in found if mark == "*" and name.startswith(HEADS))
        return cls(
            replace(git, env={**git.env, **_LOGGER}),
            folder,
            values={name: id for name, id in values.items() if name.startswith(_SYNCED)},
            own={name: id for name, id in values.items() if name.startswith(OWN)},
            kept={name: id for name, id in values.items() if name.startswith(KEPT)},
            head=next(current, None) or _read_detached_head(git),
            stashes=read_stashes(git) if STASH in values else {},
            merge_heads=_read_merge_heads(folder),
        )

    def update(self, wanted: Mapping[str, str | None]) -> None:
        """Move or delete refs. It fails if one has moved since it was read."""
        self._swap(self.values, wanted)

    def replace_own(self, wanted: Mapping[str, str], keeper: str | None) -> None:
        """Set the refs under `OWN`. `keeper` is the session's id, if the repository is the user's."""
        prefix = f"{KEPT}{keeper}/"
        kept = {prefix + id: id for id in wanted.values()} if keeper else {}
        stale = [name for name in self.kept if name.startswith(prefix) and name not in kept]
        # In this order, so that no ref under `OWN` is ever without its object.
        self._swap(self.kept, kept)
        self._swap(self.own, {**dict.fromkeys(self.own), **wanted})
        self._swap(self.kept, dict.fromkeys(stale))

    def move_head(self, head: Head) -> None:
        if head.ref:
            self.git.run("symbolic-ref", "HEAD", head.ref)
        else:
            assert head.commit
            self.git.run("update-ref", "--no-deref", "HEAD", head.commit, *filter(None, [self.head.commit]))
        self.head = head
        self.written = True

    def replace_stashes(self, stashes: dict[str, str]) -> None:
        if list(stashes) == list(self.stashes):
            return
        self.git.run("update-ref", "-d", STASH)
        for id, message in reversed(stashes.items()):
            self.git.run("update-ref", "--create-reflog", "-m", message or "A stash", STASH, id)
        self.stashes = stashes
        self.written = True

    def replace_merge_heads(self, commits: list[str]) -> None:
        if commits == self.merge_heads:
            return
        # Neither call follows a link.
        if commits:
            write_private(self.folder / "MERGE_HEAD", as_lines(commits))
        else:
            (self.folder / "MERGE_HEAD").unlink(missing_ok=True)
        self.merge_heads = commits
        self.written = True

    def _swap(self, known: dict[str, str], wanted: Mapping[str, str | None]) -> None:
        changes = {name: id for name, id in wanted.items() if known.get(name) != id}
        # Deletions go first and alone, since one transaction cannot replace `a` with `a/b`.
        deletions = [(f"delete {name}", known[name]) for name, id in changes.items() if id is None]
        moves = [(f"update {name}", id, known.get(name, "0" * len(id))) for name, id in changes.items() if id]
        for commands in (deletions, moves):
            if commands:
                fields = join_paths(field for command in commands for field in command)
                self.git.run("update-ref", "--no-deref", "-m", "sync", "-z", "--stdin", input=fields)
                self.written = True
        for name, id in changes.items():
            if id:
                known[name] = id
            else:
                del known[name]


def require_id(text: str) -> str:
    if not _OBJECT_ID.fullmatch(text):
        raise TurnkeeperError.of("git_failed", f"Git gave {text[:80]!r} in place of an object's id.")
    return text


def list_own_refs(outer: Git) -> dict[str, str]:
    lines = outer.text("for-each-ref", "--format=%(refname) %(objectname)", OWN).split("\n")
    return dict(line.split(" ") for line in lines if line)


def release_kept(shared: Git, keeper: str) -> None:
    """Delete a session's refs under `KEPT`."""
    if commands := shared.attempt("for-each-ref", "--format=delete %(refname)", f"{KEPT}{keeper}/").stdout:
        shared.attempt("update-ref", "--stdin", input=commands)


def split_own(git: Git, own: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the refs that those under `OWN` stand for, and each stash's message, newest first."""
    refs = {f"refs/{name.removeprefix(OWN)}": id for name, id in own.items()}
    ids: list[str] = []
    while id := refs.pop(f"{STASH}/{len(ids)}", None):
        ids.append(id)
    subjects = git.paths("log", "-z", "--no-walk=unsorted", "--format=%s", *ids, "--") if ids else []
    return refs, dict(zip(ids, subjects, strict=False))


def read_stashes(git: Git) -> dict[str, str]:
    """Return the message of each stash, newest first."""
    listing = git.attempt("log", "-z", "--walk-reflogs", "--format=%H %gs", STASH, "--", timeout=READ_TIMEOUT)
    entries = (entry.partition(" ") for entry in os.fsdecode(listing.stdout).split("\0")[:-1])
    return {require_id(id): message for id, _, message in entries}


def name_stashes(stashes: Iterable[str]) -> dict[str, str]:
    """Give each stash a ref, which a bundle needs."""
    return {f"{OWN}stash/{number}": id for number, id in enumerate(stashes)}


def _read_detached_head(git: Git) -> Head:
    commit = git.attempt("rev-parse", "--quiet", "--verify", "HEAD", timeout=READ_TIMEOUT).stdout.strip()
    return Head(None, require_id(os.fsdecode(commit)) if commit else None)


def _read_merge_heads(folder: Path) -> list[str]:
    with contextlib.suppress(TurnkeeperError):
        content = WorkingTree(folder).read("MERGE_HEAD", 4096) or b""
        return list(map(require_id, os.fsdecode(content).split()))
    return []
