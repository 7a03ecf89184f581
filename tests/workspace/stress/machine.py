"""One episode: random steps on a fresh repository, with the invariant checked after each of our commands."""

import contextlib
import os
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from workspace.stress import oracle
from workspace.stress.edits import PATHS, SIZE_LIMIT, Editor, git
from workspace.stress.faults import Fault
from workspace.stress.oracle import Version, differences, is_named, is_regenerable, read_files

from turnkeeper.api.errors import TurnkeeperError

MAX_SESSIONS = 3


@dataclass
class Session:
    name: str
    kind: str
    folder: Path
    root: Path
    turns: int = 0
    # Once `rm` or `gc` has begun on it, it may be closed, and can only be removed.
    closed: bool = False
    # The paths that turns and restores changed, and the versions that turns wrote.
    touched: set = field(default_factory=set)
    written: set = field(default_factory=set)
    # The user's own `(path, version)` pairs that its turns replaced or deleted.
    originals: set = field(default_factory=set)


class Machine:
    def __init__(self, root, origin, driver, seed):
        self.log = []
        self.counts = Counter()
        self._dice = random.Random(seed)
        self._editor = Editor(self._dice)
        self._driver = driver
        self._origin = origin
        self._sessions = []
        self._users_versions = set()
        self._checkout = root / "checkout"
        # A second clone, for handoffs to arrive in.
        self._other = root / "other"
        # Links lead here, and restores go here.
        self._outside = root / "outside"
        self._outside.mkdir()
        git(root, "clone", "-q", "--template=", "--recurse-submodules", origin, self._checkout)
        git(root, "clone", "-q", "--template=", origin, self._other)
        self._repositories = [self._checkout, self._other, origin]

    def step(self):
        """Take one step, or two if a turn is undone at once."""
        sessions = [session for session in self._sessions if not session.closed]
        steps = {self._edit: 20, self._run_git: 8, self._create: 8 if len(sessions) < MAX_SESSIONS else 0}
        if oracle.read_trash(self._driver.data):
            steps[self._restore] = 5
        if self._sessions:
            steps[partial(self._remove, self._dice.choice(self._sessions))] = 7
        if sessions:
            session = self._dice.choice(sessions)
            steps[partial(self._turn, session)] = 20
            steps[partial(self._undo, session)] = 8 if session.turns else 0
            steps[partial(self._resume, session)] = 3
            if session.kind == "worktree":
                steps[partial(self._apply, session)] = 16 if session.touched else 1
                steps[partial(self._create, session)] = 2
        self._dice.choices(list(steps), list(steps.values()))[0]()

    def _note(self, kind, details):
        self.counts[kind] += 1
        self.log.append(f"{kind}: {details}")

    def _edit(self):
        before = read_files(self._checkout)
        self._note("edit", self._editor.edit_files(self._checkout))
        self._users_versions |= read_files(self._checkout).items() - before.items()

    def _run_git(self):
        self._note("git", self._editor.run_git(self._checkout))

    def _turn(self, session):
        session.turns += 1
        before = read_files(session.root)
        actions = [self._editor.edit_files] * 4 + [self._editor.run_git]
        with self._driver.turn(session):
            edits = [
                action(session.root) for action in self._dice.choices(actions, k=self._dice.randint(1, 6))
            ]
        self._note("turn", f"{session.name} {edits}")
        after = read_files(session.root)
        session.touched |= differences(before, after)
        session.written |= after.items() - before.items()
        session.originals |= {
            (path, version)
            for path, version in (before.items() - after.items()) & self._users_versions - session.written
            if version.content != after.get(path, Version(None, 0)).content
            and len(version.content) <= SIZE_LIMIT
            and not path.startswith(("sub/", "node_modules/"))
        }
        if self._dice.random() < 0.3:
            outcome = self._undo(session, latest=True)
            # A large file that the turn made is in no checkpoint, and stays.
            large = {path for path in after.keys() - before.keys() if len(after[path].content) > SIZE_LIMIT}
            left = differences(before, read_files(session.root)) - large
            if outcome.status == "done" and not outcome.saved:
                left = {
                    path for path in left if not is_regenerable(path) and not is_named(path, outcome.skipped)
                }
                assert not left, f"undo neither took back nor named {left}"

    def _create(self, parent=None):
        name = f"s{len(self.log)}"
        kind = parent.kind if parent else self._dice.choice(["in place", "worktree", "worktree", "clone"])
        source = self._origin if kind == "clone" else self._checkout
        command = partial(self._driver.create, name, kind, source, parent)
        fault = self._choose_fault() if kind == "worktree" else None
        outcome, _, _ = self._run("fork" if parent else "create", f"{name} {kind}", command, fault)
        if outcome.status == "done":
            session = Session(name, kind, *self._driver.find(name))
            session.touched |= parent.touched if parent else set()
            self._sessions.append(session)
            if not session.root.exists():
                # A server makes a clone for its first turn.
                session.turns += 1
                with self._driver.turn(session):
                    pass

    def _undo(self, session, latest=False):
        turn = None if latest or self._dice.random() < 0.6 else self._dice.randint(1, session.turns)
        command = partial(self._driver.undo, session, turn)
        return self._rewrite("undo", f"{session.name} turn={turn}", command, session.root, session.touched)

    def _apply(self, session):
        everything = self._dice.random() < 0.2
        dry_run = self._dice.random() < 0.1
        command = partial(self._driver.apply, session, everything, dry_run)
        details = f"{session.name} {everything=} {dry_run=}"
        self._rewrite("apply", details, command, self._checkout, set() if dry_run else session.touched)

    def _restore(self):
        entries = list(oracle.read_trash(self._driver.data).items())
        number = self._dice.randrange(len(entries))
        entry, record = entries[number]
        own = [session for session in self._sessions if not session.closed and session.kind != "in place"]
        root = self._dice.choice([self._checkout, self._outside, *(session.root for session in own)])
        before = read_files(root)
        command = partial(self._driver.restore, entry, root)
        outcome = self._rewrite("restore", f"entry {number} to {self._name(root)}", command, root, None)
        after = read_files(root)
        for session in own:
            session.touched |= differences(before, after) if session.root == root else set()
        if outcome.status == "done" and not outcome.saved:
            files = [
                file
                for file in record["files"]
                if {".turnkeeper", ".git"}.isdisjoint(file["path"].split("/"))
            ]
            wanted = oracle.read_kept(self._driver.data, {entry: {"files": files}})
            assert wanted <= set(after.values()), f"restore did not bring back {wanted - set(after.values())}"

    def _rewrite(self, name, details, command, root, allowed):
        """Run a command that changes files under `root`: only `allowed` ones, if that is known."""
        fault = self._choose_fault(root, allowed)
        outcome, before, after = self._run(name, details, command, fault, [root])
        changed = differences(before[root], after[root])
        if allowed is not None:
            assert changed <= allowed, f"{name} changed {changed - allowed}, which no turn had touched"
        if outcome.status == "done":
            unnamed = {path for path in changed if not is_named(path, outcome.files)}
            assert not unnamed, f"{name} changed {unnamed} and did not say so"
        elif outcome.status == "killed" and changed:
            # If all was done by then, doing it again changes nothing, or is a second undo.
            again = self._run(name, "again", command, None, [root])[2][root]
            assert again in (before[root], after[root]), f"a killed {name} was left half done: {changed}"
        return outcome

    def _remove(self, session):
        name = self._dice.choice(["rm", "rm --force", "gc"])
        command = partial(self._driver.remove, session, name == "rm --force")
        going = [session]
        if name == "gc":
            command = partial(self._driver.gc, session)
            going = [other for other in self._sessions if other.closed or other is session]
        own = [other for other in going if other.kind != "in place" and other.root.exists()]
        repositories = [self._checkout, *(other.root for other in own if other.kind == "clone")]
        tips = {tip for repository in repositories for tip in oracle.read_tips(repository)}
        staged = {other.root: oracle.read_staged(other.root) for other in own}
        entries = oracle.read_trash(self._driver.data)
        # Read now, since a save during the command may replace one, which is the user's own doing.
        in_checkout = read_files(self._checkout).items()
        fault = self._choose_fault(session.root if name == "rm --force" and own else self._checkout)
        outcome, before, after = self._run(name, session.name, command, fault, list(staged))

        session.closed |= name == "gc" or not outcome.error.startswith("work_unsaved")
        for root in staged:
            if after[root] is None:
                self._check_removed(before[root], staged[root], forced=name == "rm --force")
            else:
                changed = [
                    path for path in differences(before[root], after[root]) if not is_regenerable(path)
                ]
                assert not changed, f"{name} left {self._name(root)} half removed: {changed}"
        entries = {
            id: record for id, record in oracle.read_trash(self._driver.data).items() if id not in entries
        }
        left = [*self._repositories, *(root for root in repositories[1:] if root.exists())]
        lost = oracle.find_lost_commits(tips, self._driver.data, entries, left)
        assert not lost, f"{name} lost the commits {lost}"
        for other in going:
            if not (other.folder / "checkpoints" / "scope.json").exists():
                originals = other.originals - in_checkout
                self._require_kept(f"{name}, with the checkpoints,", originals)
                self._sessions.remove(other)

    def _check_removed(self, files, staged, forced):
        kept = oracle.read_kept(self._driver.data, oracle.read_trash(self._driver.data)) if staged else ()
        kept_lines = {line for version in kept for line in oracle.unique_lines(version.content)}
        in_checkout = [version.content for version in read_files(self._checkout).values()]
        in_checkout += oracle.read_staged(self._checkout).values()
        saved = oracle.read_committed_lines(self._repositories) | set(
            oracle.unique_lines(b"".join(in_checkout))
        )
        for path, content in staged.items():
            lost = set(oracle.unique_lines(content)) - saved - kept_lines
            assert not lost or is_regenerable(path), f"what was staged of {path!r} is lost: {lost}"
        for path, version in () if forced else files.items():
            unsaved = set(oracle.unique_lines(version.content)) - saved
            assert not unsaved or is_regenerable(path), (
                f"it did not refuse the last copy of {path!r}: {unsaved}"
            )

    def _resume(self, session):
        if self._dice.random() < 0.8:
            git(self._other, "reset", "-q", "--hard")
            git(self._other, "clean", "-fdq")
        edits = [self._editor.edit_files(self._other) for _ in range(self._dice.choice([0, 0, 1, 2]))]
        try:
            handoff = self._driver.hand_off(session)
        except TurnkeeperError as error:
            self._note("handoff refused", error)
            return
        branch = self._dice.choice(["main", f"arrived{len(self.log)}"])
        command = partial(self._driver.resume, handoff, self._other, branch)
        tips = oracle.read_tips(self._other)
        details = f"{session.name} on {branch} after {edits}"
        outcome, _, _ = self._run(
            "resume",
            details,
            command,
            self._choose_fault(self._other, differences(read_files(self._other), read_files(session.root))),
            [self._other],
        )
        if outcome.status == "killed":
            # The manual's way to finish it.
            self._run("resume", "again", command, None, [self._other])
        lost = oracle.find_lost_commits(tips, self._driver.data, {}, self._repositories)
        assert not lost, f"resume lost the commits {lost}"

    def _choose_fault(self, root=None, likely=None):
        if self._dice.random() < 0.5:
            return None
        fault = Fault(self._dice.choice(self._driver.faults), self._dice.random(), self._dice.random() < 0.6)
        root = root or self._checkout
        present = {path for path, version in (read_files(root) or {}).items() if version.mode != oracle.LINK}
        path = self._dice.choice(sorted(present.intersection(likely or PATHS) or present or ["poem"]))
        fault.save = partial(_save_meanwhile, root, path, self._editor.new_line(), self._dice.random() < 0.5)
        return fault

    def _run(self, name, details, command, fault, roots=()):
        """Run one of our commands, which may change `roots`, and check all that holds for every one."""
        watched = {self._checkout, self._other, self._outside, *(session.root for session in self._sessions)}
        before = {root: read_files(root) for root in watched}
        git_state = oracle.read_git_state(self._checkout)
        self._note(name, f"{details} [{fault.kind if fault else 'undisturbed'}]")
        outcome = self._driver.run(name, command, fault)
        self.log[-1] += f" -> {outcome}"
        self.counts[f"{name}: {outcome.status}"] += 1
        after = {root: read_files(root) for root in watched}
        for (root, path), version in outcome.saved.items():
            self.counts["(saves during a command)"] += 1
            before[root] = {**before[root], path: version}
        for root in watched:
            changed = differences(before[root], after[root])
            if name == "gc" and root.is_relative_to(self._driver.data):
                changed = {path for path in changed if not is_regenerable(path)}
            where = self._name(root)
            assert root in roots or not changed, f"{name} changed {changed} in {where}"
            # A removal that fails after its tree has gone to the trash stands, and can be repeated.
            if outcome.status == "failed" and after[root] is not None:
                assert not changed, f"{name} failed, and yet changed {changed} in {where}"
            litter = [path for path in changed & (after[root] or {}).keys() if ".turnkeeper-" in path]
            assert not litter or (outcome.status == "killed" and name == "resume"), f"{name} left {litter}"
            self._require_kept(name, (before[root] or {}).items() - (after[root] or {}).items())
        # A restore may bring back a submodule that was deleted.
        assert oracle.read_git_state(self._checkout).items() >= git_state.items(), (
            f"{name} changed the user's git folder"
        )
        return outcome, before, after

    def _require_kept(self, name, versions):
        versions = [(path, version) for path, version in versions if not is_regenerable(path)]
        self.counts["(versions replaced or deleted)"] += len(versions)
        lost = oracle.find_lost(versions, self._driver.data, self._repositories)
        assert not lost, f"{name} lost {lost}"

    def _name(self, root):
        return next((s.name for s in self._sessions if s.root == root and s.kind != "in place"), root.name)


def _save_meanwhile(root, path, line, by_rename):
    """Save a file as editors do, in place or by a rename, with a new first line."""
    target = root / path
    if os.path.realpath(target) != str(target):
        return {}
    content = line
    with contextlib.suppress(OSError):
        content += target.read_bytes()
    draft = root.parent / "draft" if by_rename else target
    try:
        with draft.open("wb") as file:
            file.write(content)
            mode = os.fstat(file.fileno()).st_mode & 0o777
        if by_rename:
            draft.rename(target)
    except OSError:
        return {}
    return {(root, path): Version(content, mode)}
