"""Finds the work that would be lost with a worktree. When in doubt, it counts as unsaved."""

import os
from collections.abc import Iterator
from functools import cached_property

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.committed import find_objects_since
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.objects import MAX_MERGED_BYTES, SUBMODULE, Entry, list_tree
from turnkeeper.workspace.private_git.refs import OWN, list_own_refs
from turnkeeper.workspace.regenerable import is_made_again
from turnkeeper.workspace.snapshot.state import decode_path
from turnkeeper.workspace.snapshot.status import read_index, read_status, resolve_commit
from turnkeeper.workspace.tree import WorkingTree, fingerprint, list_files_at
from turnkeeper.workspace.worktrees.drafts import Drafts
from turnkeeper.workspace.worktrees.worktree import APPLIED, COPIED, ORIGIN, Worktree

_REF_KINDS = {"heads": "branch", "tags": "tag"}


def find_unsaved_work(worktree: Worktree) -> list[str]:
    """List what is neither committed on a branch that stays nor in the user's checkout.

    Raises if that is unknown.
    """
    if worktree.plan.ready_at is None:
        return []
    found = set(_check_last_branch(worktree))
    if worktree.root.exists():
        search = _Search(worktree)
        found.update(search.commits(), search.files(), search.staged(), search.ignored())
    return sorted(map(printable, found))


def _is_on_a_ref(git: Git, commit: str, but: str = "") -> bool:
    places = ("refs/heads", "refs/tags", "refs/remotes")
    return any(
        ref != but
        for ref in git.text("for-each-ref", "--format=%(refname)", "--contains", commit, *places).split()
    )


def _check_last_branch(worktree: Worktree) -> Iterator[str]:
    """Name the base commit if only the session's branch has it.

    The session's branch goes with it unless it has moved, and the user may have dropped theirs.
    """
    git = worktree.shared_git
    base = worktree.plan.base
    ref = f"refs/heads/{worktree.branch}"
    if not git.folder.exists() or resolve_commit(git, ref) != base or _is_on_a_ref(git, base, but=ref):
        return
    if (
        not worktree.checkout.exists()
        or Git(worktree.checkout).attempt("merge-base", "--is-ancestor", base, "HEAD").returncode
    ):
        yield f"the commit {base[:12]} (no branch but {worktree.branch} has it)"


class _Search:
    def __init__(self, worktree: Worktree) -> None:
        store = worktree.checkpoints
        copied, origin = map(store.point, (COPIED, ORIGIN))
        if copied is None or origin is None:
            raise TurnkeeperError.of("no_checkpoints", "The worktree's checkpoints are gone.")
        self._worktree = worktree
        self._store = store
        self._git = store.scope.repository.git()
        self._checkout = WorkingTree(worktree.checkout)
        self._taken = store.take()
        self._head = list_tree(self._git, "HEAD")
        # What the user had, that after the set-up command, and what is here now.
        self._copied = list_tree(store.git, copied)
        self._origin = self._copied if origin == copied else list_tree(store.git, origin)
        self._now = list_tree(store.git, self._taken.commit)
        applied = store.point(APPLIED)
        self._applied = list_tree(store.git, applied) if applied else {}
        self._status = read_status(self._git)

    def commits(self) -> Iterator[str]:
        if not _is_on_a_ref(self._git, "HEAD"):
            yield "HEAD (commits that are on no branch)"
        for name, id in list_own_refs(self._git).items():
            kind, _, short_name = name.removeprefix(OWN).partition("/")
            if kind == "stash":
                yield f"stash@{{{short_name}}}"
            elif not _is_on_a_ref(self._git, id):
                yield f"the {_REF_KINDS.get(kind, kind)} {short_name}, as the session has it"

    def files(self) -> Iterator[str]:
        """Yield uncommitted files, and the user's drafts that the session began with and has dropped."""
        bases = list_tree(self._git, self._worktree.inherited_base)
        uncommitted = self._find_uncommitted()
        yield from (path for path in uncommitted - self._now.keys() if self._is_unapplied_deletion(path))
        # What the set-up command made of a file, it can make again.
        wanted = {
            path: self._copied.get(path) if self._now[path] == self._origin.get(path) else self._now[path]
            for path in uncommitted & self._now.keys()
        }
        edits = [(path, self._head.get(path), entry) for path, entry in wanted.items() if entry]
        still_here = {entry.blob for entry in self._now.values()}
        inherited = [
            (path, bases.get(path), entry)
            for path, entry in self._copied.items()
            if entry != bases.get(path) and entry.blob not in still_here
        ]
        edits = [edit for edit in edits if not self._has_copy(*edit)]
        inherited = [edit for edit in inherited if not self._has_copy(*edit)]
        committed = (base for _, base, _ in (*edits, *inherited))
        versions = (
            entry for path, _, draft in (*edits, *inherited) for entry in (draft, self._now.get(path))
        )
        with Drafts.read(self._store.git, self._git, committed, versions) as drafts:
            edits += [edit for edit in inherited if drafts.is_discarded(*edit[1:], self._now.get(edit[0]))]
            for path, base, entry in edits:
                there = self._checkout.read(path, MAX_MERGED_BYTES)
                # What the user has applied is theirs to format or reword.
                was_applied = self._applied.get(path) == entry != self._origin.get(path)
                survives = drafts.is_built_on if was_applied else drafts.is_within
                if (base and base.mode != entry.mode and not was_applied) or not survives(base, entry, there):
                    yield path

    def staged(self) -> Iterator[str]:
        """Yield content that only the worktree's index has."""
        changed_since = (entry for entry in self._status if entry.code[1] != " " and not entry.submodule)
        staged = [
            item for entry in changed_since for item in entry.staged if not item.stage and int(item.mode)
        ]
        users = (
            read_index(Git(self._worktree.checkout)) if staged and self._worktree.checkout.exists() else {}
        )
        for item in staged:
            if (
                item.object not in self._users_objects
                and getattr(users.get(item.path), "object", None) != item.object
            ):
                yield f"{decode_path(item.path)} (as staged)"

    def ignored(self) -> Iterator[str]:
        """Yield ignored and skipped files, unless the set-up made them or the checkout has them too."""
        root = self._worktree.root
        gaps = self._taken.gaps
        for path in (*gaps.skipped, *(path for path in gaps.ignored if not is_made_again(root, path))):
            if not (self._is_as_set_up(path) or all(map(self._is_in_checkout, list_files_at(root, path)))):
                yield path

    def _find_uncommitted(self) -> set[str]:
        """Find the uncommitted paths.

        By their bytes, since `git status` is silent on submodules and on files that it is told to skip.
        """
        entries = self._head.keys() | self._now.keys()
        differing = {path for path in entries if self._head.get(path) != self._now.get(path)}
        # Git stores some files in another form, such as with other line endings.
        index = read_index(self._git)
        watched = {
            path for path, indexed in index.items() if not indexed.unwatched and indexed.mode != SUBMODULE
        }
        return differing - set(map(decode_path, watched - {entry.path for entry in self._status}))

    def _is_unapplied_deletion(self, path: str) -> bool:
        return path in self._origin and self._checkout.version(path, self._store.algorithm) is not None

    def _has_copy(self, path: str, base: Entry | None, entry: Entry) -> bool:
        there = self._checkout.version(path, self._store.algorithm)
        if entry in (base, there and there.entry):
            return True
        return (base is None or base.blob != entry.blob) and entry.blob in self._users_objects

    @cached_property
    def _users_objects(self) -> set[str]:
        return find_objects_since(self._git, self._worktree.inherited_base)

    def _is_as_set_up(self, path: str) -> bool:
        plan = self._worktree.plan
        root = self._worktree.root
        if plan.set_up is None:
            # Its plan has only the time. Unlike that of a file's last write, this one changes on a move.
            return all(
                (root / file).lstat().st_ctime <= (plan.ready_at or 0) for file in list_files_at(root, path)
            )
        if printable(path) in plan.copied_in and not os.path.lexists(self._checkout.root / path):
            return False
        return plan.set_up.get(printable(path)) == fingerprint(root, path)

    def _is_in_checkout(self, path: str) -> bool:
        if not os.path.lexists(self._checkout.root / path):
            return False
        here, there = (
            tree.version(path, "sha1") for tree in (WorkingTree(self._worktree.root), self._checkout)
        )
        return bool(here and there and here.entry == there.entry)
