"""The merge queue: moves a task onto the user's branch, has it checked there, and fast-forwards.

It stores only that the task has landed. Each round reads the task and the branch, so a repeated request
goes on from them.
"""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.tasks import Landing, Retry
from turnkeeper.runtime.context import Runtime, Storage
from turnkeeper.sessions.changes import hold_folder
from turnkeeper.sessions.validation import invalid
from turnkeeper.tasks import control
from turnkeeper.tasks.branches import has_changes
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import TaskStore
from turnkeeper.tasks.views import to_api_task
from turnkeeper.workspace.executor import finish_in_thread, in_thread
from turnkeeper.workspace.fast_forward import BranchMoved, Move, fast_forward, is_ancestor
from turnkeeper.workspace.git import Git, Repository
from turnkeeper.workspace.snapshot.state import decode_path
from turnkeeper.workspace.snapshot.status import read_current_branch, resolve_commit
from turnkeeper.workspace.trash.entries import Cause

MAX_ROUNDS = 10

_queues: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class _Position:
    """How a task's commit stands to the branch that is checked out."""

    tip: str
    has_landed: bool
    can_fast_forward: bool
    # The branch has its changes in other commits.
    was_squashed: bool = False


async def land(rt: Runtime, task: TaskRecord, *, force: bool, reviewed: str | None = None) -> Landing:
    """Land a task once it has ended. With `force` it need not have passed.

    Refuses if its commit is not the one that was `reviewed`.
    """
    repository, branch = await in_thread(_find_target, task)
    task = await _wait_for_end(rt, task)
    trashed = None
    rebased_onto = None
    has_all = f"{branch} has all the changes of {task.name} already."

    def conclude(message: str, *, landed: bool = False) -> Landing:
        trash = trashed.id if trashed else None
        if landed and task.pull and task.pull.opened and task.pull.is_open:
            message += f" Its pull request, {task.pull.opened.url}, is left open and no longer followed."
        return Landing(task=to_api_task(task), landed=landed, branch=branch, message=message, trash=trash)

    async with _queues.setdefault(repository.git_dir, asyncio.Lock()):
        for _ in range(MAX_ROUNDS):
            task = await _wait_for_end(rt, task)
            commit = task.winner.commit
            if rebased_onto and task.status == "unchanged" and not task.winner.attempt.turn_id:
                # The rebase left nothing, as when the branch has since renamed the files.
                task = await control.dismiss(rt, task)
                return conclude(has_all, landed=True)
            if commit is None:
                return conclude(f"{task.name} has no commit to land. {task.reason}")
            if reviewed and not rebased_onto and not commit.startswith(reviewed):
                raise invalid(f"The task {task.name} is now at {commit[:12]}, not {reviewed[:12]}.")
            position = await in_thread(_read_position, repository.git(), branch, task, commit)
            if position.has_landed:
                task = await record_landing(rt, task, commit, branch)
                is_on = f"{task.name} is on {branch} already, as {commit[:12]}."
                return conclude(has_all if position.was_squashed else is_on, landed=True)
            if task.status != "passed" and not force:
                return conclude(f"{task.name} did not land: it is {task.status}, not passed. {task.reason}")
            if position.can_fast_forward:
                cause = Cause("land", task.winner.session_id, task.name, task.owner)
                move = Move(f"refs/heads/{decode_path(branch)}", position.tip, commit, cause)
                try:
                    with hold_folder(rt, repository.root):
                        trashed = await finish_in_thread(fast_forward, rt.settings.home, repository, move)
                except BranchMoved:
                    continue
                task = await record_landing(rt, task, commit, branch)
                return conclude(f"{task.name} landed on {branch} as {commit[:12]}.", landed=True)
            if rebased_onto == position.tip:
                return conclude(f"{task.name} did not land: it has no commit on {branch}. {task.reason}")
            rebased_onto = position.tip
            task = await control.retry(rt, task, Retry(), base=position.tip)
    return conclude(f"{task.name} did not land, since {branch} kept moving while it was checked.")


async def record_landing(rt: Storage, task: TaskRecord, commit: str, branch: str) -> TaskRecord:
    def edit(task: TaskRecord) -> None:
        task.landed_commit = commit
        task.landed_on = branch
        if task.winner.commit == commit:
            task.dismissed = task.ended_at
        if task.pull:
            # A round would now add to work that the user has taken.
            task.pull.stopped = True
            task.pull.error = task.pull.watch_error = None

    return await TaskStore(rt).change(task.id, edit)


async def _wait_for_end(rt: Runtime, task: TaskRecord) -> TaskRecord:
    while (task := await control.wait(rt, task, 3600)).phase != "ended":
        if rt.journal.changes.closed:
            raise TurnkeeperError.of("server_unreachable", f"The server left before {task.name} had landed.")
    return task


def _find_target(task: TaskRecord) -> tuple[Repository, str]:
    """Return the checkout that the task was started in, and its current branch."""
    if task.git_dir is None:
        raise TurnkeeperError.of(
            "no_worktree",
            f"The task {task.name} works in a clone, so the server has no checkout of yours to land it in.",
            hint=f"Run `turnkeeper bundle {task.winner.session_id} -o work.bundle && git pull work.bundle`.",
        )
    folder = Path(task.request.workspace or "")
    repository = Repository.find(folder)
    if repository is None or str(repository.common_dir) != task.git_dir:
        raise TurnkeeperError.of("workspace_invalid", f"{folder} is no longer in the task's repository.")
    branch = read_current_branch(repository.git())
    if branch is None or branch == task.branch:
        where = f"the task's own branch, {branch}" if branch else "no branch"
        raise invalid(f"{repository.root} is on {where}. Check out the branch to land {task.name} on.")
    return repository, branch


def _read_position(git: Git, branch: str, task: TaskRecord, commit: str) -> _Position:
    tip = resolve_commit(git, "HEAD")
    if tip is None or read_current_branch(git) != branch:
        raise invalid(f"{git.folder} is no longer at a commit of {branch}, so {task.name} did not land.")
    if is_ancestor(git, commit, tip):
        return _Position(tip, has_landed=True, can_fast_forward=False)
    own = resolve_commit(git, f"refs/heads/{task.branch}")
    if own not in (None, task.branch_tip, commit):
        raise invalid(f"{task.branch} has commits that the task did not make or check. Merge it with git.")
    if has_changes(git, tip, task.winner.base, commit):
        return _Position(tip, has_landed=True, can_fast_forward=False, was_squashed=True)
    # A branch that lacks the base would also get the commits that lead to it, which are not the task's.
    is_in_line = is_ancestor(git, task.winner.base, tip) and is_ancestor(git, tip, commit)
    return _Position(tip, has_landed=False, can_fast_forward=is_in_line)
