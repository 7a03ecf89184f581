"""A session's own linked worktree and branch, kept in its folder, where no other session can read them.

The files come from a checkpoint and not from a checkout, so they are the user's byte for byte,
uncommitted work included, and no filter has to run.
"""

import re
import time
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec import Struct

from turnkeeper.files import remove_tree, write_private
from turnkeeper.protocol.changes import FileChange, Skipped
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.workspace.checkpoints import Checkpoints, Mark
from turnkeeper.workspace.filtered_index import refresh_filtered
from turnkeeper.workspace.git import Git, Repository, locked
from turnkeeper.workspace.history import changes_during
from turnkeeper.workspace.merging import Merge
from turnkeeper.workspace.objects import SUBMODULE
from turnkeeper.workspace.scope import Scope
from turnkeeper.workspace.seeding import copy_index
from turnkeeper.workspace.unsaved import unsaved_work

# Points among the checkpoints: what the user's checkout had, that after the set-up command, and what
# the checkout has been given since.
COPIED, ORIGIN, APPLIED = "copied", "origin", "applied"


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
    # When the set-up ended.
    ready_at: float | None = None
    removed: bool = False
    version: Literal[1] = 1


class Worktree:
    """Calls block."""

    def __init__(self, session_folder: Path, plan: Plan) -> None:
        self.plan, self._file = plan, session_folder / "worktree.json"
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
        with locked(source.common_dir):
            self._save(branch=self._free_branch(session_id, name), base=head.stdout.decode().strip())
            adding = ("worktree", "add", "--quiet", "--no-checkout", "-b", self.branch)
            source.git().run(*adding, str(self.root), self.plan.base)
        own = Repository.find(self.root)
        assert own
        self.checkpoints.move_to(model.moved_to(own))
        self._stage_like(source, own)
        self.workspace.mkdir(parents=True, exist_ok=True)
        return taken.gaps.skipped

    def begin(self, parent: "Worktree | None") -> None:
        """What changes from here on is the session's work. A fork's includes its parent's."""
        store = self.checkpoints
        points: dict[str, str | None] = {ORIGIN: store.take().commit}
        if parent:
            store.share(parent.checkpoints)
            points |= {name: parent.checkpoints.point(name) for name in (COPIED, ORIGIN, APPLIED)}
        for name, commit in points.items():
            if commit:
                store.mark(Mark(name, "at", commit))
        self._save(ready_at=time.time())

    def apply(self, *, everything: bool) -> tuple[list[FileChange], list[Skipped]]:
        """Merge what has changed here, committed or not, into the files of the user's checkout."""
        store = self.checkpoints
        with store.held():
            now = store.take().commit
            since = (None if everything else store.point(APPLIED)) or store.point(ORIGIN) or now
            changes = changes_during(store, [(since, now)])
            files = Merge.plan(store.git, changes.files, self.checkout).write(keep=self.plan.prefix)
            store.mark(Mark(APPLIED, "at", now))
        return files, changes.skipped

    def unsaved(self) -> list[str]:
        """What is neither on a branch nor in the user's checkout. Raises if that is unknown."""
        if self.plan.ready_at is None or not self.root.exists():
            return []
        copied, origin = map(self.checkpoints.point, (COPIED, ORIGIN))
        if copied is None or origin is None:
            raise TurnkeeperError.of("no_checkpoints", "The worktree's checkpoints are gone.")
        return unsaved_work(self.checkpoints, copied, origin, self.checkout, self.plan.ready_at)

    def remove(self) -> None:
        """Whatever it holds. A branch with unmerged commits stays. It can be repeated after a crash."""
        remove_tree(self.root.parent)
        common_dir = Path(self.plan.common_dir)
        if common_dir.exists():
            with locked(common_dir):
                # These fail if they have been done before, or if the branch is in use or unmerged.
                self._git.attempt("worktree", "remove", "--force", "--force", str(self.root))
                tip = self._git.attempt("rev-parse", "--verify", "--quiet", f"refs/heads/{self.branch}")
                unmoved = tip.stdout.decode().strip() == self.plan.base
                self._git.attempt("branch", "-D" if unmoved else "-d", self.branch)
        self._save(removed=True)

    @property
    def _git(self) -> Git:
        common_dir = Path(self.plan.common_dir)
        return Git(common_dir, common_dir)

    def _free_branch(self, session_id: str, name: str | None) -> str:
        # Some file systems ignore case.
        taken = self._git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").lower().split()
        # Git cannot have both a branch and a folder of branches by one name.
        family = "turnkeeper-" if "turnkeeper" in taken else "turnkeeper/"
        branch = family + ("-".join(re.findall(r"\w+", name or ""))[:48] or session_id)
        return f"{branch}-{session_id[-6:]}" if branch.lower() in taken else branch

    def _stage_like(self, source: Repository, own: Repository) -> None:
        """So that `git status` says here what it says there."""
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
