"""Two ways to give the product its commands: the workspace layer alone, which is quick, and a real server."""

import contextlib
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from workspace.stress.edits import SIZE_LIMIT, git
from workspace.stress.faults import Outcome, done, run_in_child

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.sessions.removal import trash_clone, trash_folder
from turnkeeper.sessions.worktrees import remove_session_folder
from turnkeeper.testing import Gate, Rig, ScriptedModel, say
from turnkeeper.workspace.checkpoints import undoing
from turnkeeper.workspace.checkpoints.scope import Scope
from turnkeeper.workspace.checkpoints.store import Checkpoints, Mark
from turnkeeper.workspace.git import Repository
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.capture import capture
from turnkeeper.workspace.snapshot.restore import restore as resume
from turnkeeper.workspace.trash.entries import Cause, Trash
from turnkeeper.workspace.trash.restoring import restore
from turnkeeper.workspace.trash.rewriting import settle
from turnkeeper.workspace.worktrees import applying
from turnkeeper.workspace.worktrees.unsaved import find_unsaved_work
from turnkeeper.workspace.worktrees.worktree import Plan, Worktree


class Layer(contextlib.AbstractContextManager):
    """Calls the workspace layer as the server does, each command in a child process."""

    faults = ("kill", "kill", "save", "save", "full disk", "no process")

    def __init__(self, root):
        self.data = root / "data"
        self._trash = Trash(self.data)
        self._calls = {}

    def __exit__(self, *_):
        pass

    def run(self, name, command, fault):
        outcome, calls = run_in_child(command, fault, self._calls.get(name, _TYPICAL_CALLS))
        if outcome.status == "done":
            self._calls[name] = calls
        for entry in self._trash.entries() if outcome.status == "killed" else ():
            if not entry.is_closed:
                settle(entry)
        return outcome

    def create(self, name, kind, source, parent=None):
        folder = self.data / "sessions" / name
        if kind == "clone":
            root = folder / "worktree" / source.name
            git(source, "clone", "-q", "--template=", ".", root)
            git(root, "update-ref", "refs/remotes/turnkeeper/start", "HEAD")
            Checkpoints(folder).create(_scope(root))
        elif kind == "in place":
            Checkpoints(folder).create(_scope(source), self.data / "seeds")
        else:
            model = parent and Worktree.of(parent.folder)
            plan = Plan(checkout=str(source), prefix="", common_dir=f"{source}/.git", copy=(), setup=None)
            worktree = Worktree(folder, plan)
            try:
                worktree.create(model.checkpoints.scope if model else _scope(source), name, name)
                worktree.begin(model)
            except Exception:
                remove_session_folder(folder)
                raise

    def find(self, name):
        """Return a session's folder and its workspace."""
        folder = self.data / "sessions" / name
        return folder, Path(Checkpoints(folder).scope.root)

    @contextmanager
    def turn(self, session):
        store = Checkpoints(session.folder)
        store.mark(Mark(f"turn{session.turns}", "before", store.take().commit))
        yield
        store.mark(Mark(f"turn{session.turns}", "after", store.take().commit))

    def undo(self, session, turn):
        store = Checkpoints(session.folder)
        undone = undoing.undo(
            store, f"turn{session.turns}", turn and f"turn{turn}", self._trash, Cause("undo")
        )
        undoing.finish(store, undone)
        return undone

    def apply(self, session, everything, dry_run):
        worktree = Worktree.of(session.folder)
        return applying.apply(worktree, self._trash, Cause("apply"), everything=everything, dry_run=dry_run)

    def remove(self, session, force):
        self._discard(session, Cause("rm"), force)
        remove_session_folder(session.folder)

    def gc(self, session):
        if session.kind != "clone":
            self._discard(session, Cause("gc"), force=False)

    def restore(self, entry_id, folder):
        entry = self._trash.entry(entry_id)
        return restore(self._trash, Cause("restore"), entry, entry.record(), folder)

    def hand_off(self, session):
        blobs = Blobs(Path(tempfile.mkdtemp(dir=self.data)))
        return capture(session.root, blobs, known=["refs/remotes/origin/main"]).state, blobs

    def resume(self, handoff, folder, branch):
        resume(*handoff, folder, branch=branch, trash=(self._trash, Cause("resume")))

    def _discard(self, session, cause, force):
        worktree = Worktree.of(session.folder)
        if session.kind == "clone":
            # Whether a clone's work is saved is the server's to say.
            if not force:
                raise TurnkeeperError.of("work_unsaved", "It is a clone.")
            if session.root.exists():
                trash_clone(self._trash, cause, session.root)
        elif not force and worktree and (paths := find_unsaved_work(worktree)):
            raise TurnkeeperError.of("work_unsaved", str(paths))
        else:
            trash_folder(self._trash, cause, session.folder)


# Until a command has run once.
_TYPICAL_CALLS = ["open", "os.rename", "subprocess.Popen"] * 15


def _scope(root):
    return Scope.of(Repository.find(root), root, (), SIZE_LIMIT)


class Server(contextlib.AbstractContextManager):
    """Calls a real server, with the real Codex. The seed fixes when a fault aims to strike."""

    faults = ("kill", "kill", "save")

    def __init__(self, root):
        self._stack = contextlib.ExitStack()
        self._model = self._stack.enter_context(ScriptedModel())
        self._rig = self._stack.enter_context(Rig(root / "rig", self._model.url))
        self._rig.env["TURNKEEPER_MAX_UNTRACKED_BYTES"] = str(SIZE_LIMIT)
        self._client = self._rig.client
        self._seconds = {}
        self.data = self._rig.data

    def __exit__(self, *_):
        self._stack.close()

    def run(self, name, command, fault):
        struck = []
        strike = {"kill": self._rig.kill_server, "save": fault and fault.save}.get(fault and fault.kind)
        timer = threading.Timer(
            fault.when * self._seconds.get(name, 0.1) if fault else 0,
            lambda: strike and struck.append(strike()),
        )
        self._client.sessions(limit=1)
        start = time.monotonic()
        timer.start()
        try:
            outcome = done(command())
            self._seconds[name] = self._seconds.get(name, 0.1) if struck else time.monotonic() - start
        except TurnkeeperError as error:
            assert error.code != "internal_error", error
            outcome = Outcome("failed", error=f"{error.code}: {error.problem.detail}")
        timer.cancel()
        timer.join()
        if struck and fault.kind == "kill":
            # The next server settles what this one left, before it answers.
            self._client.sessions(limit=1)
            return Outcome("killed", error=outcome.error)
        outcome.saved = struck[0] if struck else {}
        return outcome

    def create(self, name, kind, source, parent=None):
        if parent:
            self._client.fork(parent.name, name)
        elif kind == "clone":
            self._client.create_session(name=name, repository=str(source))
        else:
            self._client.create_session(source, name, worktree=kind == "worktree")

    def find(self, name):
        session = self._client.session(name)
        return self.data / "sessions" / session.id, Path(session.workspace)

    @contextmanager
    def turn(self, session):
        gate = Gate()
        self._model.script(say(gate, "done"))
        turn = self._client.send(session.name, "work")
        gate.wait_until_reached()
        yield
        gate.open()
        assert self._client.wait(turn).status == "completed"

    def undo(self, session, turn):
        return self._client.undo(session.name, turn=turn and str(turn))

    def apply(self, session, everything, dry_run):
        return self._client.apply(session.name, all=everything, dry_run=dry_run)

    def remove(self, session, force):
        self._client.remove_session(session.name, force=force)

    def gc(self, session):
        self._client.close_session(session.name)
        self._client.gc()

    def restore(self, entry_id, folder):
        if not folder.is_relative_to(self.data):
            return self._client.restore_from_trash(entry_id, directory=folder)
        return self._client.restore_from_trash(entry_id, session=folder.parents[1].name)

    def hand_off(self, session):
        file = self._rig.root / "handoff.zip"
        self._client.create_handoff(session.name, file)
        return file

    def resume(self, handoff, folder, branch):
        self._client.resume_handoff(self._client.upload_handoff(handoff), folder, branch=branch)
