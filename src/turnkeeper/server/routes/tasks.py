"""Tasks."""

from typing import Annotated

from fastapi import Depends, Path, Query
from msgspec.structs import replace

from turnkeeper.api.pull_requests import Publish
from turnkeeper.api.sessions import Page
from turnkeeper.api.tasks import Choice, Land, Landing, NewBatch, NewTask, Retry, Task, TaskStatus
from turnkeeper.cleanup.reserve import using_reserve
from turnkeeper.server import permissions
from turnkeeper.server.context import KeyHeader, Limit, Rt, TheCaller
from turnkeeper.server.routing import Router
from turnkeeper.tasks import control, creation, landing
from turnkeeper.tasks.pulls import requests as pull_requests
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import TaskStore
from turnkeeper.tasks.views import to_api_task

router = Router()


async def _find_task(
    rt: Rt, caller: TheCaller, task: Annotated[str, Path(description="The task's id or name")]
) -> TaskRecord:
    return await TaskStore(rt).get(task, caller)


TheTask = Annotated[TaskRecord, Depends(_find_task)]


@router.route("POST", "/tasks", 202, members=True)
async def create_task(rt: Rt, caller: TheCaller, body: NewTask, key: KeyHeader = None) -> Task:
    """Queue a task. It is on disk when this answers."""
    new = permissions.authorize_task(caller, body)
    return to_api_task(await creation.create(rt, new, key=key, owner=caller.name))


@router.route("POST", "/batches", 202, members=True)
async def create_batch(rt: Rt, caller: TheCaller, body: NewBatch, key: KeyHeader = None) -> Page[Task]:
    """Queue all of these tasks, or none."""
    batch = replace(body, tasks=[permissions.authorize_task(caller, new) for new in body.tasks])
    return Page(list(map(to_api_task, await creation.create_batch(rt, batch, key=key, owner=caller.name))))


@router.route("GET", "/tasks", members=True)
async def list_tasks(
    rt: Rt,
    caller: TheCaller,
    limit: Limit = 50,
    cursor: Annotated[str | None, Query(pattern=r"^\w+$")] = None,
    status: TaskStatus | None = None,
    batch: Annotated[str | None, Query(pattern=r"^[\w.-]+$")] = None,
) -> Page[Task]:
    """List tasks, newest first. Pass a page's `next` as `cursor`."""
    found = await TaskStore(rt).list_newest(
        limit=limit + 1, before=cursor, owner=caller.owner, batch=batch, status=status
    )
    return Page(list(map(to_api_task, found[:limit])), found[limit - 1].id if len(found) > limit else None)


@router.route("GET", "/tasks/{task}", members=True)
async def get_task(
    rt: Rt,
    stored: TheTask,
    wait: Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for it to end")] = 0,
) -> Task:
    """Get a task. With `wait`, wait so many seconds for it to end."""
    return to_api_task(await control.wait(rt, stored, wait))


@router.route("POST", "/tasks/{task}/cancel", members=True)
async def cancel_task(rt: Rt, stored: TheTask) -> Task:
    """Stop the task. What it has committed goes to its branch."""
    return to_api_task(await control.cancel(rt, stored))


@router.route("POST", "/tasks/{task}/retry", 202, members=True)
async def retry_task(rt: Rt, stored: TheTask, body: Retry, key: KeyHeader = None) -> Task:
    """Send an ended task back to its agent, in the same thread."""
    return to_api_task(await control.retry(rt, stored, body, key=key))


@router.route("POST", "/tasks/{task}/choose", members=True)
async def choose_candidate(rt: Rt, stored: TheTask, body: Choice) -> Task:
    """Deliver another candidate's work."""
    return to_api_task(await control.choose(rt, stored, body.candidate))


@router.route("POST", "/tasks/{task}/dismiss", members=True)
async def dismiss_task(rt: Rt, stored: TheTask) -> Task:
    """Clear an ended task's `needs_review`, which takes it out of the inbox until it has a new result."""
    return to_api_task(await control.dismiss(rt, stored))


@router.route("POST", "/tasks/{task}/land")
async def land_task(rt: Rt, stored: TheTask, body: Land) -> Landing:
    """Move the task onto the current branch of its checkout, check it again, and fast-forward.

    It answers when that is done, and `landed` says whether the branch has the work.
    """
    return await landing.land(rt, stored, force=body.force, reviewed=body.commit)


@router.route("POST", "/tasks/{task}/pull-request", members=True)
async def open_pull_request(rt: Rt, caller: TheCaller, stored: TheTask, body: Publish) -> Task:
    """Push the task's branch, and open its pull request unless it has one. It answers after the push."""
    return to_api_task(await pull_requests.publish(rt, stored, body, caller))


@router.route("DELETE", "/tasks/{task}", 204, members=True)
async def remove_task(rt: Rt, stored: TheTask, force: bool = False, purge: bool = False) -> None:
    """Delete the task and its sessions, whose files go to the trash. A branch that is not merged stays."""
    with using_reserve(rt.settings.home):
        await control.remove(rt, stored, force=force, purge=purge)
