"""The console's pages of tasks."""

from typing import Annotated

from fastapi import Query

from turnkeeper.api.tasks import TaskStatus
from turnkeeper.server.console.paging import PAGE_SIZE, clamp_page
from turnkeeper.server.console.views import PageNumber, View, render_view
from turnkeeper.server.context import Rt, TheCaller
from turnkeeper.server.routes.tasks import TheTask
from turnkeeper.server.routing import Router
from turnkeeper.tasks.merges import note_merges
from turnkeeper.tasks.store import TaskStore
from turnkeeper.tasks.views import to_api_task

router = Router(prefix="/v1/console")


@router.route("GET", "/tasks", members=True)
async def tasks_view(
    rt: Rt,
    caller: TheCaller,
    status: TaskStatus | None = None,
    batch: Annotated[str | None, Query(pattern=r"^[\w.-]+$")] = None,
    page: PageNumber = 1,
) -> View:
    store = TaskStore(rt)
    counts = await store.count_by_status(caller.owner, batch)
    total = counts.get(status, 0) if status else sum(counts.values())
    page = clamp_page(page, total)
    found = await store.list_newest(
        limit=PAGE_SIZE, skip=(page - 1) * PAGE_SIZE, owner=caller.owner, batch=batch, status=status
    )
    return await render_view(
        rt,
        caller,
        "tasks",
        "Tasks",
        tasks=list(map(to_api_task, await note_merges(rt, found))),
        counts=counts,
        status=status,
        batch=batch,
        page=page,
        size=PAGE_SIZE,
        total=total,
    )


@router.route("GET", "/tasks/{task}", members=True)
async def task_view(rt: Rt, caller: TheCaller, stored: TheTask) -> View:
    (stored,) = await note_merges(rt, [stored])
    view = await render_view(rt, caller, "task", stored.name, task=to_api_task(stored))
    view.needs_you = stored.needs_review
    return view
