"""The console's inbox, and its pages of usage, the trash and sign-ins."""

from typing import Annotated

from fastapi import Query, Request

from turnkeeper.server.console.inbox import read_inbox
from turnkeeper.server.console.paging import PAGE_SIZE, clamp_page
from turnkeeper.server.console.views import Cursor, PageNumber, View, Wait, render_view, wait_for_feed
from turnkeeper.server.context import Rt, TheCaller
from turnkeeper.server.routes.sign_ins import list_sign_ins
from turnkeeper.server.routes.usage import get_usage
from turnkeeper.server.routing import Router
from turnkeeper.sessions import trash

router = Router(prefix="/v1/console")

# For what seldom changes while someone looks at it.
_SLOW_MS = 5000


@router.route("GET", "/inbox", members=True)
async def inbox_view(rt: Rt, caller: TheCaller, cursor: Cursor = None, wait: Wait = False) -> View:
    position = await wait_for_feed(rt, cursor if wait else None)
    inbox = await read_inbox(rt, caller.owner)
    counts = await rt.queries.count_by_state(caller.owner)
    view = await render_view(rt, caller, "inbox", "Inbox", pause_ms=500, inbox=inbox, counts=counts)
    view.cursor = position
    view.needs_you = view.waiting > 0
    return view


@router.route("GET", "/usage", members=True)
async def usage_view(rt: Rt, caller: TheCaller, days: Annotated[int, Query(ge=1, le=366)] = 30) -> View:
    report = await get_usage(rt, caller, days, limit=10)
    return await render_view(rt, caller, "usage", "Usage", pause_ms=_SLOW_MS, report=report, days=days)


@router.route("GET", "/trash", members=True)
async def trash_view(rt: Rt, caller: TheCaller, page: PageNumber = 1) -> View:
    entries = await trash.list_items(rt, caller)
    page = clamp_page(page, len(entries))
    return await render_view(
        rt, caller, "trash", "Trash", pause_ms=_SLOW_MS, entries=entries, page=page, size=PAGE_SIZE
    )


@router.route("GET", "/sign-ins", members=True)
async def sign_ins_view(request: Request, rt: Rt, caller: TheCaller) -> View:
    found = await list_sign_ins(request, rt, caller)
    return await render_view(rt, caller, "sign-ins", "Sign-ins", pause_ms=_SLOW_MS, sign_ins=found.items)
