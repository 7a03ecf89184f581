"""What the server answers a page that asks for its current state."""

from typing import Annotated, Any

from fastapi import Query
from msgspec import Struct

from turnkeeper.api.auth import Caller
from turnkeeper.runtime.context import Storage
from turnkeeper.server.console.inbox import count_inbox
from turnkeeper.server.console.rendering import render_regions
from turnkeeper.server.context import MAX_CURSOR
from turnkeeper.store.watch import FEED

# Not every change wakes a waiting request (tokens, sleep, another session's approval), so it is short.
WAIT_SECONDS = 3
HTML = "text/html"

Cursor = Annotated[int | None, Query(ge=0, le=MAX_CURSOR, description="From the last answer")]
Wait = Annotated[bool, Query(description="Wait a few seconds for something after `cursor`")]
PageNumber = Annotated[int, Query(ge=1, le=10**9)]


class View(Struct, kw_only=True):
    title: str
    # How many things the inbox has.
    waiting: int
    # Whether what this page is about waits for a person. The tab's icon says so.
    needs_you: bool = False
    cursor: int = 0
    # How long the page should rest before it asks again.
    pause_ms: int
    # HTML for the page's regions, by name. One that is left out stays as it is.
    regions: dict[str, str] = {}


async def render_view(
    rt: Storage, caller: Caller, name: str, title: str, *, pause_ms: int = 1000, **context: Any
) -> View:
    """Render every region of the view `name`. Its template also learns who asks, and what they may do."""
    in_cluster = bool(rt.settings.temporal)
    waiting = await count_inbox(rt, caller.owner)
    regions = await render_regions(
        f"views/{name}",
        caller=caller,
        in_cluster=in_cluster,
        has_folders=caller.admin and not in_cluster,
        waiting=waiting,
        **context,
    )
    return View(title=title, waiting=waiting, pause_ms=pause_ms, regions=regions)


async def wait_for_feed(rt: Storage, cursor: int | None) -> int:
    """Return the feed's position, once it is not `cursor` or a few seconds have passed."""
    with rt.journal.changes.watch(FEED) as watch:
        if cursor == await rt.queries.feed_position():
            await watch.wait(WAIT_SECONDS)
    return await rt.queries.feed_position()
