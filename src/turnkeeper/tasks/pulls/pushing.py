"""Pushes a task's commit, unless that would drop, publish or run what nobody has agreed to. Calls block."""

from dataclasses import dataclass

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.forges.ci_files import select_ci_definitions
from turnkeeper.forges.push import Pusher
from turnkeeper.formatting import join_names
from turnkeeper.tasks.pulls.record import PullRecord
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.workspace.fast_forward import is_ancestor
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.objects import compare
from turnkeeper.workspace.snapshot.status import resolve_commit


@dataclass(frozen=True)
class Pushed:
    # None if the base of an open pull request has been deleted.
    base: str | None
    is_new_branch: bool


def push_commit(pusher: Pusher, task: TaskRecord, pull: PullRecord, commit: str, bases: list[str]) -> Pushed:
    """Put the task's branch on the forge at a commit. The first of `bases` that exists there is its base."""
    tips = pusher.list_branches(task.branch, *bases)
    current = tips.get(task.branch)
    if current and current not in task.commits:
        detail = f"{task.branch} on {pull.repository} has someone else's commits, which a push would drop."
        raise TurnkeeperError.of(
            "push_refused", detail, hint="Merge the task's local branch into it with git."
        )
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
        pusher.push(commit, task.branch, replacing=current, since=start)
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
