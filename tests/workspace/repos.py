"""A repository and a session's checkpoints, without a server."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from turnkeeper.workspace.checkpoints import undoing
from turnkeeper.workspace.checkpoints.history import sum_changes
from turnkeeper.workspace.checkpoints.scope import Scope
from turnkeeper.workspace.checkpoints.store import Checkpoints, Mark
from turnkeeper.workspace.git import Repository
from turnkeeper.workspace.trash.entries import Cause, Trash

LIMIT = 4096
POEM = "".join(f"line {number}\n" for number in range(1, 21))


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True, errors="surrogateescape")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def commit(folder, files=None):
    write(folder, files or {})
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "A commit")


def new_repository(folder, files, *options):
    folder.mkdir(parents=True)
    git(folder, "init", "-q", "-b", "main", *options)
    commit(folder, files)
    return folder


def contents(folder, without=(".git",)):
    """Every file's bytes and whether it is executable, and every link's target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in without]
        for path in (Path(parent, name) for name in (*files, *folders) if name not in without):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = os.readlink(path)
            elif path.is_file():
                found[str(path.relative_to(folder))] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def trashed(trash):
    """The content of each path in the trash; of the newest entry, where several have it."""
    entries = [(entry, entry.record()) for entry in reversed(trash.entries())]
    return {
        file.path: entry.blob(file.entry).read_bytes() for entry, record in entries for file in record.files
    }


def scope_of(folder, private=()):
    return Scope.of(Repository.find(folder), folder, private, LIMIT)


class Session:
    def __init__(self, session_folder, workspace, private=(), seeds=None):
        self.store, self.turns = Checkpoints(session_folder), 0
        self.trash = Trash(session_folder.parent)
        self.store.create(scope_of(workspace, private), seeds)

    @contextmanager
    def turn(self):
        self.turns += 1
        self.store.mark(Mark(f"turn{self.turns}", "before", self.store.take().commit))
        yield
        self.store.mark(Mark(f"turn{self.turns}", "after", self.store.take().commit))

    def changes(self, turn=None):
        return sum_changes(self.store, [span for step in self.store.steps(turn) for span in step.spans])

    def changed(self, turn=None):
        return {change.path: change.status for change in self.changes(turn).files}

    def undo(self, turn=None):
        undone = undoing.undo(self.store, f"turn{self.turns}", turn, self.trash, Cause("undo"))
        undoing.finish(self.store, undone)
        return undone
