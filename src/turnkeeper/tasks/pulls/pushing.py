"""Pushes a task's commit, unless that would drop, publish or run what nobody has agreed to."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.forges.base import Remote
from turnkeeper.forges.ci_files import select_ci_definitions
from turnkeeper.forges.push import Pusher, open_pusher
from turnkeeper.formatting import join_names
from turnkeeper.tasks.pulls.record import PullRecord
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.run import TaskRun
from turnkeeper.workspace.clones.unsaved import open_clone
from turnkeeper.workspace.executor import finish_in_thread
from turnkeeper.workspace.fast_forward import is_ancestor
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.objects import compare
from turnkeeper.workspace.snapshot.status import resolve_commit

T = TypeVar("T")


@dataclass(frozen=True)
class Pushed:
    # None if the base of an open pull request has been deleted.
    base: str | None
    is_new_branch: bool


async def use_pusher(run: TaskRun, remote: Remote, job: Callable[[Pusher, Path], T]) -> T:
    """Run a job in a thread, with a pusher and the git folder, outside any sandbox, of the task's commits."""
    rt = run.rt
    task = run.task

    def use(source: Path) -> T:
        with open_pusher(rt.settings.session_folder(task.id), source, remote, task.winner.base) as pusher:
            return job(pusher, source)

    # The lock keeps a cluster's sweep away from the task's folder.
    async with rt.clones.lock(task.id):
        if task.git_dir:
            return await finish_in_thread(use, Path(task.git_dir))
        session = await rt.queries.session(task.winner.session_id)
        async with rt.clones.opened(session):
            return await finish_in_thread(use, open_clone(Path(session.workspace)).common_dir)


def push_commit(pusher: Pusher, task: TaskRecord, pull: PullRecord, commit: str, bases: list[str]) -> Pushed:
    """Put the task's branch on the forge at a commit. The first of `bases` that exists there is its base."""
    tips = pusher.list_branches(task.branch, *bases)
    current = tips.get(task.branch)
    drops_adopted = pull.adopted and not is_ancestor(pusher.git, pull.adopted, commit)
    if current and (current not in task.commits or drops_adopted):
        detail = f"{task.branch} on {pull.repository} has someone else's commits, which a push would drop."
        hint = "Merge the task's local branch into it with git."
        if pull.opened and not drops_adopted:
            hint = f"The next round, or `turnkeeper task retry {task.name}`, moves the work onto them."
        raise TurnkeeperError.of("push_refused", detail, hint=hint)
    start = task.winner.base
    base = next((name for name in bases if name in tips), None)
    # After the first push, the branch itself has the commits that the task builds on.
    if not (pull.opened and current and is_ancestor(pusher.git, start, current)):
        again = f"name another with --pr-base, and run `turnkeeper task pr {task.name}`."
        if base is None:
            detail = f"{pull.repository} has no branch {' or '.join(dict.fromkeys(bases))} to merge into."
            raise TurnkeeperError.of("push_refused", detail, hint=f"Push that branch or {again}")
        if not pusher.is_on_branch(start, base, tips[base]):
            detail = (
                f"The task builds on {start[:12]}, which {base} on {pull.repository} lacks. "
                "A push would publish commits that are not the task's."
            )
            raise TurnkeeperError.of("push_refused", detail, hint=f"Push them to that branch or {again}")
    if current != commit:
        if not (pull.asked_for == commit and pull.allows_ci):
            _hold_ci_changes(pusher.git, task, commit, current)
        pusher.push(commit, task.branch, replacing=current, since=(current and pull.adopted) or start)
    return Pushed(base, is_new_branch=current is None)


def _hold_ci_changes(git: Git, task: TaskRecord, commit: str, current: str | None) -> None:
    """Refuse a commit with CI definitions that are neither the base's nor on the branch already."""
    paths = select_ci_definitions(change.path for change in compare(git, task.winner.base, commit))
    if paths and current and resolve_commit(git, current):
        unpushed = {change.path for change in compare(git, current, commit)}
        paths = [path for path in paths if path in unpushed]
    if paths:
        short = commit[:12]
        names = printable(join_names(paths))
        raise TurnkeeperError.of(
            "push_held",
            f"{short} changes {names}. A push would run that with the forge's secrets.",
            hint=f"Read the change, and run `turnkeeper task pr {task.name} --allow-ci --commit {short}`.",
        )
