"""Takes note of tasks whose work a person has merged with git, so that they no longer wait for review."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Literal

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.runtime.context import Storage
from turnkeeper.tasks.landing import record_landing
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import TaskStore
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.fast_forward import is_ancestor
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.snapshot.state import decode_path
from turnkeeper.workspace.snapshot.status import resolve_commit

# `copied`: the branch has the same changes in other commits, as after a cherry-pick.
Merge = Literal["merged", "copied"]


async def note_merges(rt: Storage, tasks: Iterable[TaskRecord]) -> list[TaskRecord]:
    """Return the tasks, after looking for each one's work in the branch that it started from."""
    read_tip = cache(_read_tip)

    async def note(task: TaskRecord) -> TaskRecord:
        commit = task.winner.attempt.commit if task.needs_review else None
        if not (commit and task.git_dir and task.start_branch):
            return task
        git_dir, branch = Path(task.git_dir), task.start_branch
        # The repository may have gone, or the task.
        with suppress(TurnkeeperError):
            match await in_thread(lambda: _find_merge(git_dir, read_tip(git_dir, branch), commit)):
                case "merged":
                    return await record_landing(rt, task, commit, branch)
                case "copied":
                    return await TaskStore(rt).change(task.id, partial(_dismiss, task.ended_at))
        return task

    return [await note(task) for task in tasks]


def _dismiss(ended_at: float | None, task: TaskRecord) -> None:
    task.dismissed = ended_at


def _read_tip(git_dir: Path, branch: str) -> str | None:
    return resolve_commit(Git(git_dir, git_dir), f"refs/heads/{decode_path(branch)}")


# A page asks every few seconds, and the answer changes only with the tip.
@lru_cache(1024)
def _find_merge(git_dir: Path, tip: str | None, commit: str) -> Merge | None:
    git = Git(git_dir, git_dir)
    if tip is None:
        return None
    missing = git.attempt("rev-list", "-1", "--right-only", "--cherry-pick", f"{tip}...{commit}")
    if missing.returncode or missing.stdout:
        return None
    return "merged" if is_ancestor(git, commit, tip) else "copied"
