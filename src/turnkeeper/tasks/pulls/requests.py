"""What a caller may ask of a task's pull request."""

import msgspec

from turnkeeper.api.auth import Caller
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options, merge_options
from turnkeeper.api.pull_requests import NewPullRequest, Publish
from turnkeeper.runtime.context import Runtime
from turnkeeper.sessions.validation import invalid
from turnkeeper.tasks import control
from turnkeeper.tasks.pulls.access import require_may_push
from turnkeeper.tasks.pulls.planning import plan_pull
from turnkeeper.tasks.pulls.record import PullRecord
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.run import read_request
from turnkeeper.tasks.store import TaskStore

_WAIT_SECONDS = 3600


async def publish(rt: Runtime, task: TaskRecord, new: Publish, caller: Caller) -> TaskRecord:
    """Push an ended task's commit, open its pull request unless it has one, and follow that.

    Raises what kept the commit from the forge.
    """
    if new.allow_ci and not caller.admin:
        raise TurnkeeperError.of("forbidden", "Only an admin may let a change to CI definitions be pushed.")
    control.require_ended(task)
    # A task that has pushed stays with its repository. Until then, a corrected remote counts.
    planned = task.pull if task.pull and task.pull.pushed else await plan_pull(rt, task, NewPullRequest())
    if not caller.admin:
        await require_may_push(rt, task.owner, task.request.repository, planned.repository)
    options = merge_options(Options(), (await read_request(rt, task)).options)
    new = rt.secret_store.redactor(options).value(new)

    def edit(task: TaskRecord) -> None:
        control.require_ended(task)
        commit = task.winner.commit
        if commit is None:
            raise invalid(f"The task {task.name} has no commit to push. {task.reason}")
        if not commit.startswith(new.commit or ""):
            raise invalid(f"The task {task.name} is now at {commit[:12]}, not {new.commit}.")
        task.pull = pull = task.pull or planned
        pull.repository = planned.repository
        pull.request = _merge(pull, new)
        was_asked = pull.asked_for == commit
        pull.asked_by_admin = caller.admin or (was_asked and pull.asked_by_admin)
        pull.allows_ci = new.allow_ci or (was_asked and pull.allows_ci)
        pull.asked_for = commit
        pull.first_counted = pull.rounds
        pull.repeats = 0
        pull.stopped = False
        task.phase = "publish"

    task = await control.wait(rt, await TaskStore(rt).change(task.id, edit), _WAIT_SECONDS)
    if task.phase == "ended" and task.pull and task.pull.error:
        raise TurnkeeperError(task.pull.error)
    return task


def _merge(pull: PullRecord, new: Publish) -> NewPullRequest:
    """Lay the fields that are given over those that were."""
    given = {name: value for name, value in msgspec.to_builtins(new).items() if hasattr(pull.request, name)}
    now = msgspec.structs.asdict(pull.request) | {"base": pull.base}
    changed = [name for name in given if name != "rounds" and given[name] != now[name]]
    if pull.opened and changed:
        raise invalid(f"{pull.opened.url} exists already. Change its `{changed[0]}` on the forge.")
    return msgspec.structs.replace(pull.request, **given)
