"""Event streams, as server-sent events."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse

from turnkeeper.api.errors import suppress_codes
from turnkeeper.api.events import Event
from turnkeeper.runtime import reading
from turnkeeper.server.context import MAX_CURSOR, Service, TheCaller, TheService, TheSession
from turnkeeper.server.routing import Router

router = Router()

SSE = "text/event-stream"
After = Annotated[int, Query(ge=0, le=MAX_CURSOR)]
LastEventId = Annotated[
    int | None, Header(alias="Last-Event-ID", ge=0, le=MAX_CURSOR, description="Outranks `after`")
]
Follow = Annotated[bool, Query(description="If false, stop at the end")]


def _stream(service: Service, source: AsyncGenerator[reading.Numbered]) -> Response:
    async def chunks() -> AsyncIterator[bytes]:
        with service.metrics.readers.track_inprogress():
            async with aclosing(source):
                with suppress_codes("session_not_found"):
                    async for events in source:
                        yield (
                            b"".join([b"id: %d\ndata: %b\n\n" % event for event in events])
                            or b": heartbeat\n\n"
                        )

    return StreamingResponse(
        chunks(), headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"}, media_type=SSE
    )


@router.route("GET", "/sessions/{session}/events", answers={SSE: Event}, members=True)
async def session_events(
    service: TheService, stored: TheSession, after: After = 0, last: LastEventId = None, follow: Follow = True
) -> Response:
    """Stream a session's events. `id` is the event's `seq`, and `data` is an Event."""
    return _stream(
        service, reading.follow(service.rt, stored.id, after if last is None else last, forever=follow)
    )


@router.route("GET", "/events", answers={SSE: Event}, members=True)
async def all_events(
    service: TheService, caller: TheCaller, after: After = 0, last: LastEventId = None, follow: Follow = True
) -> Response:
    """Stream the turn, approval and limit events of all sessions. `id` is the position in this feed."""
    position = after if last is None else last
    return _stream(service, reading.follow_feed(service.rt, position, forever=follow, owner=caller.owner))
