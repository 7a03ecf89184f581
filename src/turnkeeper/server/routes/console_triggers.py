"""The console's pages of triggers."""

from typing import Annotated

from fastapi import Query

from turnkeeper.server.console.paging import PAGE_SIZE
from turnkeeper.server.console.views import View, render_view
from turnkeeper.server.context import Rt, TheCaller
from turnkeeper.server.routes.triggers import TheTrigger, list_trigger_runs, list_triggers
from turnkeeper.server.routing import Router

router = Router(prefix="/v1/console")

_PAUSE_MS = 2000


@router.route("GET", "/triggers", members=True)
async def triggers_view(rt: Rt, caller: TheCaller) -> View:
    found = await list_triggers(rt, caller)
    return await render_view(rt, caller, "triggers", "Triggers", pause_ms=_PAUSE_MS, triggers=found.items)


@router.route("GET", "/triggers/{trigger}", members=True)
async def trigger_view(
    rt: Rt,
    caller: TheCaller,
    state: TheTrigger,
    before: Annotated[str | None, Query(pattern=r"^\w+$")] = None,
) -> View:
    trigger = state.to_api()
    runs = await list_trigger_runs(rt, state, PAGE_SIZE, before)
    return await render_view(
        rt, caller, "trigger", trigger.name, pause_ms=_PAUSE_MS, trigger=trigger, runs=runs
    )
