"""A session's journal: its raw frames, the events rebuilt from them, and a check of both."""

from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from turnkeeper.api.replay import Selection, Verification
from turnkeeper.replay import stored as journals
from turnkeeper.server.context import MAX_CURSOR, Rt, TheSession
from turnkeeper.server.routing import Router

router = Router()

JSON_LINES = "application/x-ndjson"


@router.route("GET", "/sessions/{session}/frames", media_type=JSON_LINES, members=True)
async def session_frames(
    rt: Rt,
    stored: TheSession,
    after: Annotated[int, Query(ge=0, le=MAX_CURSOR, description="A record's number")] = 0,
    limit: Annotated[int | None, Query(ge=1, le=MAX_CURSOR)] = None,
) -> Response:
    """Get the redacted journal, a record to a line.

    The record behind an event is `after=RECORD-1&limit=1`, with the event's `record`.
    """

    async def chunks() -> AsyncIterator[bytes]:
        async for lines in journals.export(rt.journal, stored.id, after, limit):
            yield b"\n".join([*lines, b""])

    return StreamingResponse(chunks(), media_type=JSON_LINES)


@router.route("GET", "/sessions/{session}/replay", media_type=JSON_LINES, members=True)
async def replay_session(
    rt: Rt,
    stored: TheSession,
    turn: Annotated[str | None, Query(description="The turn's id or number")] = None,
    trace: str | None = None,
) -> Response:
    """Get the events, rebuilt from the journal, each with its `provenance`."""
    from turnkeeper.replay.rebuild import Replay

    replay = Replay(stored.id, Selection(turn=turn, trace=trace))
    encode = msgspec.json.Encoder().encode_lines

    async def chunks() -> AsyncIterator[bytes]:
        async for lines in journals.export(rt.journal, stored.id):
            for events in replay.feed(enumerate(lines, replay.collector.position + 1)):
                if events:
                    yield encode(events)
        yield encode(replay.finish())

    # Reading ahead lets a selection that matches nothing be refused with a status.
    rest = chunks()
    first = await anext(rest)

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for chunk in rest:
            yield chunk

    return StreamingResponse(whole(), media_type=JSON_LINES)


@router.route("GET", "/sessions/{session}/verification", members=True)
async def verify_session(rt: Rt, stored: TheSession) -> Verification:
    """Check whether the journal still gives the stored events, and if not, where they first differ."""
    return await journals.verify(rt.journal, stored.id)
