"""Triggers."""

from typing import Annotated

from fastapi import Depends, Path, Query
from msgspec.structs import replace

from turnkeeper.api.sessions import Page
from turnkeeper.api.tasks import Task
from turnkeeper.api.triggers import NewTrigger, Resume, RunNow, Trigger, TriggerRun
from turnkeeper.server import permissions
from turnkeeper.server.context import KeyHeader, Limit, Rt, TheCaller
from turnkeeper.server.routing import Router
from turnkeeper.tasks.views import to_api_task
from turnkeeper.triggers import control
from turnkeeper.triggers.record import TriggerState
from turnkeeper.triggers.starting import Starter
from turnkeeper.triggers.store import TriggerStore

router = Router()


async def _find_trigger(
    rt: Rt, caller: TheCaller, trigger: Annotated[str, Path(description="The trigger's id or name")]
) -> TriggerState:
    return await TriggerStore(rt).get(trigger, caller)


TheTrigger = Annotated[TriggerState, Depends(_find_trigger)]


@router.route("POST", "/triggers", 201, members=True)
async def create_trigger(rt: Rt, caller: TheCaller, body: NewTrigger, key: KeyHeader = None) -> Trigger:
    """Start a task on a schedule, or for each issue that gets a label."""
    new = replace(body, task=permissions.authorize_task(caller, body.task))
    return (await control.create(Starter(rt, permissions.authorize_task), new, caller, key=key)).to_api()


@router.route("GET", "/triggers", members=True)
async def list_triggers(rt: Rt, caller: TheCaller) -> Page[Trigger]:
    """List all triggers, by name."""
    return Page([state.to_api() for state in await TriggerStore(rt).list_by_name(caller.owner)])


@router.route("GET", "/triggers/{trigger}", members=True)
async def get_trigger(state: TheTrigger) -> Trigger:
    """Get a trigger, by id or name."""
    return state.to_api()


@router.route("GET", "/triggers/{trigger}/runs", members=True)
async def list_trigger_runs(
    rt: Rt,
    state: TheTrigger,
    limit: Limit = 50,
    cursor: Annotated[str | None, Query(pattern=r"^\w+$")] = None,
) -> Page[TriggerRun]:
    """List its runs, newest first. Pass a page's `next` as `cursor`."""
    found = await TriggerStore(rt).list_runs(state.record.id, limit=limit + 1, before=cursor)
    return Page(found[:limit], found[limit - 1].id if len(found) > limit else None)


@router.route("POST", "/triggers/{trigger}/run", 202, members=True)
async def run_trigger(rt: Rt, state: TheTrigger, body: RunNow, key: KeyHeader = None) -> Task:
    """Start a run now, also if it is paused."""
    return to_api_task(await control.run_now(Starter(rt, permissions.authorize_task), state, body, key=key))


@router.route("POST", "/triggers/{trigger}/pause", members=True)
async def pause_trigger(rt: Rt, caller: TheCaller, state: TheTrigger) -> Trigger:
    """Start no more runs. Tasks that have begun go on."""
    return (await control.pause(rt, state.record, caller)).to_api()


@router.route("POST", "/triggers/{trigger}/resume", members=True)
async def resume_trigger(rt: Rt, state: TheTrigger, body: Resume) -> Trigger:
    """Go on, with the failures forgotten. A budget that is spent is renewed."""
    return (await control.resume(rt, state.record, body)).to_api()


@router.route("DELETE", "/triggers/{trigger}", 204, members=True)
async def remove_trigger(rt: Rt, state: TheTrigger) -> None:
    """Delete the trigger. Its tasks stay."""
    await control.remove(rt, state.record)
