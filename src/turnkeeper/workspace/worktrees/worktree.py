"""A session's own linked worktree and branch, kept in its folder, where no other session can read them.

The files come from a checkpoint and not from a checkout, so they are the user's byte for byte,
uncommitted work included, and no filter has to run.
"""

import os
import re
import time
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import remove_tree, write_private
from turnkeeper.workspace.checkpoints.scope import Scope
from turnkeeper.workspace.checkpoints.seeding import copy_index
from turnkeeper.workspace.checkpoints.store import Checkpoints, Mark
from turnkeeper.workspace.committed import USERS_REFS, committed_entries, is_on_users_ref
from turnkeeper.workspace.git import Git, Repository, lock_folder, printable
from turnkeeper.workspace.objects import SUBMODULE
from turnkeeper.workspace.private_git.folder import PrivateGit
from turnkeeper.workspace.private_git.refs import Refs, list_own_refs, release_kept
from turnkeeper.workspace.regenerable import is_made_again
from turnkeeper.workspace.snapshot.status import resolve_commit
from turnkeeper.workspace.trash.entries import Cause, Trash
from turnkeeper.workspace.trash.removing import Commits, move_to_trash
from turnkeeper.workspace.tree import fingerprint
from turnkeeper.workspace.worktrees.filtered_index import refresh_filtered

# Points among the checkpoints: what the user's checkout had, that after the set-up command, and what
# the checkout has been given since.
COPIED = "copied"
ORIGIN = "origin"
APPLIED = "applied"


class Plan(Struct, frozen=True, kw_only=True):
    """The content of `worktree.json`. It is written first, so that a crash leaves nothing unaccounted for."""

    # The top of the user's checkout, and the workspace within it.
    checkout: str
    prefix: str
    common_dir: str
    copy: tuple[str, ...]
    setup: str | None
    branch: str = ""
    base: str = ""
    # For a fork: the commit that the user's uncommitted work was made on.
    inherited_base: str | None = None
    # The last commit that the worktree and the checkout shared at the latest apply.
    applied_base: str | None = None
    # When the set-up ended, a fingerprint of each ignored path then, and those that `copy` brought in.
    ready_at: float | None = None
    set_up: dict[str, str] | None = None
    copied_in: list[str] = []
    removed: bool = False
    version: Literal[1] = 1


class Worktree:
    """A session's linked worktree. Calls block."""

    def __init__(self, session_folder: Path, plan: Plan) -> None:
        self.plan = plan
        self._file = session_folder / "worktree.json"
        self.checkpoints = Checkpoints(session_folder)
        self.checkout = Path(plan.checkout)
        # Tools name a project after its folder.
        self.root = session_folder / "worktree" / (self.checkout.name or "root")

    @classmethod
    def of(cls, session_folder: Path, *, even_if_removed: bool = False) -> Self | None:
        try:
            plan = msgspec.json.decode((session_folder / "worktree.json").read_bytes(), type=Plan)
        except FileNotFoundError:
            return None
        return cls(session_folder, plan) if even_if_removed or not plan.removed else None

    @property
    def branch(self) -> str:
        return self.plan.branch

    @property
    def workspace(self) -> Path:
        return self.root / self.plan.prefix

    @property
    def source(self) -> Path:
        """The folder that the user named."""
        return self.checkout / self.plan.prefix

    @property
    def inherited_base(self) -> str:
        return self.plan.inherited_base or self.plan.base

    @property
    def shared_git(self) -> Git:
        """Git for the objects and branches of the user's repository."""
        common_dir = Path(self.plan.common_dir)
        return Git(common_dir, common_dir)

    def create(self, model: Scope, session_id: str, name: str | None) -> dict[str, str]:
        """Make it like the working tree that `model` covers. Returns what was left out, and why."""
        source = model.repository
        head = source.git().attempt("rev-parse", "--verify", "--quiet", "HEAD^{commit}")
        if head.returncode:
            raise TurnkeeperError.of(
                "workspace_invalid", f"{source.root} has no commit to branch from.", hint="Commit first."
            )
        self.checkpoints.create(model)
        taken = self.checkpoints.take()
        self.checkpoints.mark(Mark(COPIED, "at", taken.commit), durable=False)
        # Git can trip over another worktree that is half made.
        with lock_folder(source.common_dir):
            self._save(branch=self._free_branch(session_id, name), base=head.stdout.decode().strip())
            adding = ("worktree", "add", "--quiet", "--no-checkout", "-b", self.branch)
            source.git().run(*adding, str(self.root), self.plan.base)
        own = Repository.find(self.root)
        assert own
        self.checkpoints.move_to(model.moved_to(own))
        self._stage_like(source, own)
        self.workspace.mkdir(parents=True, exist_ok=True)
        return taken.gaps.skipped

    def create_detached(self, model: Scope) -> Git:
        """Make it at the plan's base and on no branch, with each file as git stores it. Returns its git."""
        self._save()
        with lock_folder(model.repository.common_dir):
            adding = ("worktree", "add", "--quiet", "--no-checkout", "--detach")
            model.repository.git().run(*adding, str(self.root), self.plan.base)
        own = Repository.find(self.root)
        assert own
        git = self._check_out(own)
        self.checkpoints.create(model.moved_to(own))
        return git

    def create_disposable(self, model: Scope) -> Git:
        """Do the same with no checkpoints and no entry in the user's repository, so deleting it is enough."""
        self._save()
        own = Repository(self.root, self._file.with_name("worktree.git"), model.repository.common_dir)
        write_private(own.git_dir / "HEAD", f"{self.plan.base}\n".encode(), durable=False)
        write_private(own.git_dir / "commondir", os.fsencode(f"{own.common_dir}\n"), durable=False)
        write_private(self.root / ".git", os.fsencode(f"gitdir: {own.git_dir}\n"), durable=False)
        self.checkpoints.scope = model.moved_to(own)
        self.checkpoints.save_scope()
        return self._check_out(own)

    def inherit_refs(self, parent: "Worktree") -> None:
        """Take a copy of the stashes, branches and tags that only the parent's agent has."""
        if inherited := list_own_refs(parent.checkpoints.scope.repository.git()):
            own = self.checkpoints.scope.repository
            Refs.read(own.git(), own.git_dir).replace_own(inherited, keeper=self._file.parent.name)

    def mark_copied(self) -> None:
        """Note that a detached worktree now has all that it takes from the user."""
        self.checkpoints.mark(Mark(COPIED, "at", self.checkpoints.take().commit), durable=False)

    def begin(self, parent: "Worktree | None") -> None:
        """Mark the start of the session's work.

        What changes from here on is the session's work. A fork's includes its parent's.
        """
        store = self.checkpoints
        taken = store.take()
        points: dict[str, str | None] = {ORIGIN: taken.commit}
        if parent:
            store.share(parent.checkpoints)
            points |= {name: parent.checkpoints.point(name) for name in (COPIED, ORIGIN, APPLIED)}
        for name, commit in points.items():
            if commit:
                store.mark(Mark(name, "at", commit))
        outside = [
            *taken.gaps.skipped,
            *(path for path in taken.gaps.ignored if not is_made_again(self.root, path)),
        ]
        copied = [path for path in outside if self.plan.copy and os.path.lexists(self.checkout / path)]
        self._save(
            inherited_base=parent.inherited_base if parent else None,
            applied_base=parent.plan.applied_base if parent else None,
            ready_at=time.time(),
            set_up={printable(path): fingerprint(self.root, path) for path in outside},
            copied_in=list(map(printable, copied)),
        )

    def mark_applied(self, checkpoint: str, base: str) -> None:
        """Note what the checkout has been given, and the last commit that the two shared then."""
        self.checkpoints.mark(Mark(APPLIED, "at", checkpoint))
        self._save(applied_base=base)

    def remove(self, trash: Trash, cause: Cause) -> None:
        """Move it to the trash, less what the user has committed. It can be repeated after a crash."""
        own = self._own_git()
        committed = committed_entries(self.shared_git, self.inherited_base)
        if own and (head := resolve_commit(own, "HEAD")) and head != self.inherited_base:
            committed |= committed_entries(own, head)
        committed |= committed_entries(Git(self.checkout), "HEAD")
        move_to_trash(trash, cause, self.root, own, committed, self._commits_that_go(own))
        self.delete()

    def delete(self) -> None:
        """Delete it for good. A branch with commits of its own that the user has not merged stays."""
        # In one step first, so that a crash cannot leave what looks like the agent's deletions.
        going = self.root.parent.with_name("worktree.removed")
        remove_tree(going)
        if self.root.parent.exists():
            self.root.parent.rename(going)
        git = self.shared_git
        if git.folder.exists():
            with lock_folder(git.folder):
                # These fail if they have been done before, or if the branch is in use.
                git.attempt("worktree", "remove", "--force", "--force", str(self.root))
                if self._branch_goes():
                    git.attempt("branch", "-D", self.branch)
                release_kept(git, self._file.parent.name)
        remove_tree(going)
        remove_tree(PrivateGit(self._file.parent).folder)
        self._save(removed=True)

    def _check_out(self, own: Repository) -> Git:
        git = own.git()
        git.run("read-tree", "--reset", "-u", self.plan.base)
        self.workspace.mkdir(parents=True, exist_ok=True)
        return git

    def _own_git(self) -> Git | None:
        store = self.checkpoints
        return (
            store.scope.repository.git()
            if store.exists and Path(store.scope.root) == self.root and self.root.exists()
            else None
        )

    def _branch_goes(self) -> bool:
        tip = self.branch and resolve_commit(self.shared_git, f"refs/heads/{self.branch}")
        return bool(tip and (tip == self.plan.base or is_on_users_ref(self.shared_git, tip)))

    def _commits_that_go(self, own: Git | None) -> Commits | None:
        if not self.shared_git.folder.exists():
            return None
        branch = f"refs/heads/{self.branch}"
        going = ["HEAD"] if own and resolve_commit(own, "HEAD") else []
        going += list_own_refs(own) if own else ()
        staying = list(USERS_REFS)
        if self._branch_goes():
            going.append(branch)
        elif resolve_commit(self.shared_git, branch):
            staying.append(branch)
        return (
            Commits(own or self.shared_git, [*going, "--not", *staying], self.shared_git.folder)
            if going
            else None
        )

    def _free_branch(self, session_id: str, name: str | None) -> str:
        # Some file systems ignore case.
        taken = (
            self.shared_git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").lower().split()
        )
        # Git cannot have both a branch and a folder of branches by one name.
        family = "turnkeeper-" if "turnkeeper" in taken else "turnkeeper/"
        branch = family + ("-".join(re.findall(r"\w+", name or ""))[:48] or session_id)
        return f"{branch}-{session_id[-6:]}" if branch.lower() in taken else branch

    def _stage_like(self, source: Repository, own: Repository) -> None:
        """Copy the source's index, so that `git status` says here what it says there."""
        copy_index(source.git_dir, own.git_dir)
        refresh_filtered(source, own)
        git = own.git()
        for line in git.paths("ls-files", "-z", "--stage"):
            if line.startswith(SUBMODULE):
                (self.root / line.partition("\t")[2]).mkdir(parents=True, exist_ok=True)
        # Git in the sandbox cannot write the index, so it would read every file every time.
        git.attempt("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh")

    def _save(self, **changes: object) -> None:
        self.plan = msgspec.structs.replace(self.plan, **changes)
        write_private(self._file, msgspec.json.encode(self.plan))
