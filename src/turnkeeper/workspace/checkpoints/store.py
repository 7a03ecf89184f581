"""A session's checkpoints: commits in a git folder of its own, which has its own index and objects.

HEAD is the latest one, and `marks` says, a line each, which one came before and after each turn.
Objects are written before HEAD, and HEAD before a mark, so a crash leaves only work to redo.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import flush, remove_tree, write_private
from turnkeeper.workspace import path_json
from turnkeeper.workspace.checkpoints.ignored import stamp_outside
from turnkeeper.workspace.checkpoints.permissions import read_permissions, watch_refresh
from turnkeeper.workspace.checkpoints.scanning import Scan
from turnkeeper.workspace.checkpoints.scope import Gaps, Scope
from turnkeeper.workspace.checkpoints.seeding import build_config, copy_tracked, share_objects
from turnkeeper.workspace.checkpoints.seeds import Seed
from turnkeeper.workspace.git import Git, TooSlow, lock_folder
from turnkeeper.workspace.objects import Entry, detect_algorithm, read_commits, scratch_folder, write_tree

_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Turnkeeper"), ("EMAIL", "checkpoint@turnkeeper.invalid"))
}


class Mark(Struct, frozen=True, omit_defaults=True):
    # A turn's id or an undo's; with `at`, the name of a point, such as where a worktree began.
    name: str
    side: Literal["before", "after", "at"]
    commit: str
    # For an undo: the step that it takes back, and the turn that had run last.
    undoes: str | None = None
    follows: str | None = None
    # After a turn in a worktree: the last commit that it shared with the checkout, if that is a new one.
    base: str | None = None


@dataclass(frozen=True)
class Step:
    """A turn or an undo. A turn that paused has several spans; `before` and `after` are its latest."""

    id: str
    before: str
    after: str | None
    undoes: str | None
    follows: str | None
    earlier: tuple[tuple[str, str], ...] = ()

    @property
    def spans(self) -> tuple[tuple[str, str], ...]:
        """The spans that have ended, oldest first."""
        return (*self.earlier, (self.before, self.after)) if self.after else self.earlier

    @property
    def changed(self) -> bool:
        return any(before != after for before, after in self.spans)


class Checkpoint(Struct, frozen=True):
    commit: str
    gaps: Gaps
    # Of the user's index, to tell when it has changed.
    index_time: int = 0
    # Files that had only just changed, so that git might miss a `chmod` of them. None stands for all.
    recent: list[str] | None = None


class Checkpoints:
    """A session's checkpoint folder.

    Calls block. One object serves one thread; any number of them may work on one folder.
    """

    def __init__(self, session_folder: Path) -> None:
        self.folder = session_folder / "checkpoints"
        self._lock: int | None = None

    @property
    def exists(self) -> bool:
        return (self.folder / "scope.json").exists()

    @cached_property
    def scope(self) -> Scope:
        return msgspec.json.decode((self.folder / "scope.json").read_bytes(), type=Scope)

    @property
    def git(self) -> Git:
        """Git for objects only, which works when the workspace has gone."""
        return Git(self.folder, self.folder, ours=True, locks=() if self._lock is None else (self._lock,))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep everyone else from writing here."""
        if self._lock is not None:
            yield
            return
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with lock_folder(self.folder.parent) as self._lock:
                # Git shares our lock, so whatever made this has died.
                (self.folder / "index.lock").unlink(missing_ok=True)
                yield
        finally:
            self._lock = None

    def create(self, scope: Scope, seeds: Path | None = None) -> None:
        """Make the checkpoint folder. With `seeds`, it starts from one of those, which is made if need be."""
        users = scope.repository.git()
        if seeds is None:
            self._start(scope, users)
            return
        with self.held():
            if not self.exists:
                remove_tree(self.folder)
                seed = Seed.for_scope(seeds, scope, build_config(users))
                seed.join(self.folder)
                Checkpoints(seed.folder)._start(scope, users, lasting=True)
                seed.populate(self.folder)

    def take(self) -> Checkpoint:
        """Checkpoint the files as they are now. If none has changed, it is the same commit as last time."""
        with self.held():
            try:
                return self._take()
            except TooSlow:
                raise
            except TurnkeeperError:
                # A file changed as git read it, or a power cut spoiled the index, which is only a cache.
                if self._working.attempt("ls-files", "--unmerged").returncode:
                    (self.folder / "index").unlink(missing_ok=True)
                    self._working.run("read-tree", "HEAD")
                return self._take()

    def latest(self) -> Checkpoint | None:
        """Return what `take` last returned, unless a crash lost that."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            found = path_json.decode((self.folder / "latest.json").read_bytes(), Checkpoint)
            return found if found.commit == self.head() else None
        return None

    def revise(self, taken: Checkpoint, entries: Mapping[str, Entry | None], gaps: Gaps) -> str:
        """Commit the latest checkpoint again with other entries and gaps, for a mark to name."""
        with self.held():
            revised = self._commit(gaps, taken.commit, write_tree(self.git, entries, taken.commit))
            # HEAD must lead to every mark's commit, and go on matching the index.
            self._remember(msgspec.structs.replace(taken, commit=self._commit(taken.gaps, revised)))
        return revised

    @property
    def algorithm(self) -> str:
        """The hash that names its objects."""
        return detect_algorithm(self.head())

    def head(self) -> str:
        return (self.folder / "HEAD").read_text().strip()

    def set_head(self, commit: str) -> None:
        write_private(self.folder / "HEAD", f"{commit}\n".encode())

    def gaps(self, commits: set[str]) -> dict[str, Gaps]:
        messages = read_commits(self.git, commits)
        return {commit: path_json.decode(message, Gaps) for commit, message in messages}

    def mark(self, mark: Mark, *, durable: bool = True) -> None:
        with open(self.folder / "marks", "ab") as file:
            # The line break comes first, to end a line that a crash cut short.
            file.write(b"\n" + msgspec.json.encode(mark))
            file.flush()
            if durable:
                flush(file.fileno())

    def marks(self, name: str | None = None) -> list[Mark]:
        """Return the marks, oldest first."""
        marks = []
        wanted = (name or "").encode()
        with contextlib.suppress(FileNotFoundError):
            for line in (self.folder / "marks").read_bytes().split(b"\n"):
                if wanted in line:
                    with contextlib.suppress(msgspec.DecodeError):
                        marks.append(msgspec.json.decode(line, type=Mark))
        return [mark for mark in marks if name in (None, mark.name)]

    def point(self, name: str) -> str | None:
        return next((mark.commit for mark in reversed(self.marks(name))), None)

    def steps(self, name: str | None = None) -> list[Step]:
        """Return the steps, in the order in which they ran."""
        steps: dict[str, Step] = {}
        for mark in self.marks(name):
            if mark.side == "before":
                earlier = steps[mark.name].spans if mark.name in steps else ()
                steps[mark.name] = Step(mark.name, mark.commit, None, mark.undoes, mark.follows, earlier)
            elif mark.side == "after" and mark.name in steps:
                steps[mark.name] = replace(steps[mark.name], after=mark.commit)
        return list(steps.values())

    def extract(self, commit: str, folder: Path) -> None:
        """Write a checkpoint's files, from the top of the repository, into an empty folder."""
        with scratch_folder(self.git) as scratch:
            replace(self.git, folder=folder, index=scratch / "index").run(
                "read-tree", "-u", "--reset", commit
            )

    def move_to(self, scope: Scope) -> None:
        """Write the latest checkpoint into an empty working tree, and watch that one from now on."""
        with self.held():
            self.scope = scope
            self._working.run("checkout-index", "--all", "--force", "--index")
            if latest := self.latest():
                for path, bits in latest.gaps.permissions.unusual.items() if latest.gaps.permissions else ():
                    with contextlib.suppress(FileNotFoundError):
                        os.chmod(f"{scope.root}/{path}", bits | (0o700 if path.endswith("/") else 0o400))
                self._remember(msgspec.structs.replace(latest, recent=None))
            self.save_scope()

    def share(self, other: "Checkpoints") -> None:
        """Make another session's checkpoints readable here, for good."""
        source = other.folder / "objects"
        target = self.folder / "objects"
        with other.held():
            if not share_objects(source, target) and not share_objects(source, target, _copy_new):
                raise TurnkeeperError.of("git_failed", f"The checkpoints in {source} cannot be copied.")

    def is_damaged(self) -> bool:
        return bool(self.git.attempt("fsck", "--no-dangling").returncode)

    def remove(self) -> None:
        if self.folder.exists():
            with self.held():
                (self.folder / "scope.json").unlink(missing_ok=True)
                remove_tree(self.folder)

    @property
    def _working(self) -> Git:
        return replace(self.git, folder=Path(self.scope.root))

    def _start(self, scope: Scope, users: Git, *, lasting: bool = False) -> None:
        with self.held():
            if self.exists:
                return
            remove_tree(self.folder)
            self.scope = scope
            index_time = scope.index_time()
            whole = copy_tracked(self._working, users, scope.repository)
            if lasting and time.time_ns() - index_time > 1e9:
                # Git doubts a file that is not a second older than the index. Each session would read it.
                self._working.attempt("update-index", "-q", "--refresh")
            permissions, recent = read_permissions(self._working)
            gaps = Gaps(regenerable=[], permissions=permissions)
            self._remember(Checkpoint(self._commit(gaps, None), gaps, index_time if whole else 0, recent))
            self.save_scope()

    def save_scope(self) -> None:
        write_private(self.folder / "scope.json", msgspec.json.encode(self.scope))

    def _take(self) -> Checkpoint:
        latest = self.latest()
        index_time = self.scope.index_time()
        scan = Scan(self._working, self.scope)
        last = latest.gaps if latest else Gaps()
        with watch_refresh(self._working) as refreshed:
            gaps = scan.run(last, newly_tracked=latest is None or latest.index_time != index_time)
            touched = scan.updated | refreshed()
        if latest and latest.recent is not None:
            permissions, recent = read_permissions(
                self._working, last.permissions, {*touched, *latest.recent}
            )
        else:
            permissions, recent = read_permissions(self._working)
        stamps, regenerable = stamp_outside(self.git, self.scope, gaps, last.stamps, self.algorithm)
        gaps = msgspec.structs.replace(gaps, stamps=stamps, regenerable=regenerable, permissions=permissions)
        if latest and not scan.changed and gaps == latest.gaps:
            taken = Checkpoint(latest.commit, gaps, index_time, recent)
        else:
            taken = Checkpoint(self._commit(gaps, self.head()), gaps, index_time, recent)
        if taken != latest:
            self._remember(taken)
        return taken

    def _commit(self, gaps: Gaps, parent: str | None, tree: str | None = None) -> str:
        """Commit a tree. By default it is the index, and then HEAD moves there."""
        git = replace(self.git, env=_AUTHOR)
        parents = ["-p", parent] if parent else []
        commit = git.text(
            "commit-tree", *parents, tree or git.text("write-tree"), input=path_json.encode(gaps)
        )
        if tree is None:
            self.set_head(commit)
        return commit

    def _remember(self, checkpoint: Checkpoint) -> None:
        write_private(self.folder / "latest.json", path_json.encode(checkpoint), durable=False)


def _copy_new(source: str, target: str) -> None:
    if not os.path.exists(target):
        shutil.copyfile(source, target)
