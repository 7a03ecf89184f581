"""What the console's pages show, as HTML. They change things only through the other routes."""

from dataclasses import replace
from pathlib import PurePath
from typing import Annotated

import msgspec
from fastapi import Path, Query, Response
from fastapi.responses import HTMLResponse

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import Event
from turnkeeper.api.sessions import Body, SessionState
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.reading import wait_for_state
from turnkeeper.server.console import conversation, diffs, new_session
from turnkeeper.server.console.inbox import count_inbox
from turnkeeper.server.console.overview import read_overview
from turnkeeper.server.console.rendering import render, render_regions
from turnkeeper.server.console.timeline import DELTAS_PER_ENTRY, read_timeline
from turnkeeper.server.console.views import HTML, WAIT_SECONDS, Cursor, PageNumber, View, Wait, wait_for_feed
from turnkeeper.server.context import MAX_CURSOR, Rt, TheCaller, TheService, TheSession
from turnkeeper.server.routes.changes import get_diff
from turnkeeper.server.routes.cleanup import get_disk_use
from turnkeeper.server.routes.doctor import check_server
from turnkeeper.server.routes.kafka import kafka_status
from turnkeeper.server.routing import Router
from turnkeeper.sessions.views import to_api_session

router = Router(prefix="/v1/console")

Seq = Annotated[int, Path(ge=1, le=MAX_CURSOR)]
FileIndex = Annotated[int, Path(ge=0)]


class SessionView(View, kw_only=True):
    session_id: str
    running_turn: str | None
    # The conversation after the request's `cursor`; with none, its end.
    leaf: str
    # How many events follow that leaf.
    behind: int


class Text(Body, frozen=True):
    text: str


@router.route("GET", "/overview", members=True)
async def overview_view(
    rt: Rt,
    caller: TheCaller,
    q: Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")] = "",
    state: SessionState | None = None,
    page: PageNumber = 1,
    cursor: Cursor = None,
    wait: Wait = False,
) -> View:
    position = await wait_for_feed(rt, cursor if wait else None)
    overview = await read_overview(rt, caller.owner, search=q, state=state, page=page)
    regions = await render_regions(
        "views/overview",
        overview=overview,
        search=q,
        state=state,
        caller=caller,
    )
    regions |= await new_session.render_form(rt.settings, caller, [row.session for row in overview.rows])
    waiting = await count_inbox(rt, caller.owner)
    return View(
        title="Sessions",
        waiting=waiting,
        needs_you=waiting > 0,
        cursor=position,
        pause_ms=500,
        regions=regions,
    )


@router.route("GET", "/sessions/{session}", members=True)
async def session_view(
    rt: Rt, caller: TheCaller, stored: TheSession, cursor: Cursor = None, wait: Wait = False
) -> SessionView:
    if cursor is None:
        leaf = await conversation.read_leaf_ending_at(rt, stored.id, stored.state.seq)
    else:
        if wait:
            state = await wait_for_state(rt, stored.id, lambda state: state.seq != cursor, WAIT_SECONDS)
            stored = replace(stored, state=state)
        leaf = await conversation.read_leaf_after(rt, stored.id, cursor, stored.state.seq)
    session = to_api_session(stored)
    queue = await rt.queries.turns_by_id(stored.id, (turn.id for turn in stored.state.queue))
    regions = await render_regions(
        "views/session",
        session=session,
        queue=list(queue.values()),
        caller=caller,
        # Worktrees and clones are in the data folder, and no other workspace may be.
        in_place=not PurePath(stored.workspace).is_relative_to(rt.settings.home),
    )
    return SessionView(
        title=session.name or session.id,
        waiting=await count_inbox(rt, caller.owner),
        needs_you=session.state == "waiting",
        cursor=leaf.upto,
        pause_ms=50,
        regions=regions,
        session_id=session.id,
        running_turn=session.running_turn,
        leaf=await render("views/leaf", leaf=leaf, workspace=stored.workspace),
        behind=max(stored.state.seq - leaf.upto, 0),
    )


@router.route("GET", "/sessions/{session}/leaf", media_type=HTML, members=True)
async def earlier_leaf(rt: Rt, stored: TheSession, upto: Annotated[int, Query(ge=0)]) -> Response:
    leaf = await conversation.read_leaf_ending_at(rt, stored.id, min(upto, stored.state.seq))
    return HTMLResponse(await render("views/leaf", leaf=leaf, workspace=stored.workspace))


@router.route("POST", "/markdown", media_type=HTML, members=True)
async def message_so_far(body: Text) -> Response:
    """Render a message that is still streaming, whose pieces only the page has put together."""
    return HTMLResponse(await render("views/message", text=body.text))


@router.route("GET", "/sessions/{session}/turns/{turn}", members=True)
async def turn_view(
    rt: Rt,
    caller: TheCaller,
    stored: TheSession,
    turn: str,
    page: PageNumber = 1,
    cursor: Cursor = None,
    wait: Wait = False,
) -> View:
    found = await rt.queries.turn(stored.id, turn)
    if wait and cursor is not None:
        await wait_for_state(
            rt, stored.id, lambda state: not found.ended and state.seq != cursor, WAIT_SECONDS
        )
        found = await rt.queries.turn(stored.id, turn)
    latest = found.ended_seq or stored.state.seq
    regions = {}
    if not found.ended or cursor != latest:
        context = {
            "session": to_api_session(stored),
            "turn": found,
            "timeline": await read_timeline(rt, found),
        }
        regions = await render_regions("views/turn", page=page, **context)
    return View(
        title=f"Turn {found.number} of {stored.name or stored.id}",
        waiting=await count_inbox(rt, caller.owner),
        cursor=latest,
        # Each view of a running turn reads all its events.
        pause_ms=1000 + (latest - found.seq) // 10,
        regions=regions,
    )


@router.route("GET", "/sessions/{session}/turns/{turn}/input", media_type=HTML, members=True)
async def turn_input(rt: Rt, stored: TheSession, turn: str) -> Response:
    return HTMLResponse(await render("views/input", turn=await rt.queries.turn(stored.id, turn)))


@router.route("GET", "/sessions/{session}/turns/{turn}/changes", media_type=HTML, members=True)
async def turn_changes(rt: Rt, stored: TheSession, turn: str) -> Response:
    diff = await get_diff(rt, stored, turn)
    path = f"sessions/{stored.id}/turns/{turn}/changes"
    return HTMLResponse(await render("views/changes", diff=diff, path=path))


@router.route("GET", "/sessions/{session}/turns/{turn}/changes/{index}", media_type=HTML, members=True)
async def file_of_turn(rt: Rt, stored: TheSession, turn: str, index: FileIndex) -> Response:
    return await _file(diffs.parse_patch((await get_diff(rt, stored, turn)).patch), index)


@router.route("GET", "/sessions/{session}/events/{seq}/changes/{index}", media_type=HTML, members=True)
async def file_of_patch(rt: Rt, stored: TheSession, seq: Seq, index: FileIndex) -> Response:
    (event,) = await _events(rt, stored.id, seq, 1)
    payload = event.payload
    changes = payload.changes if isinstance(payload, p.ToolCall | p.ApprovalRequested) else []
    return await _file([diffs.parse_change(change, stored.workspace) for change in changes], index)


async def _file(files: list[diffs.FileDiff], index: int) -> Response:
    if index >= len(files):
        raise TurnkeeperError.of("invalid_request", f"The diff has no file {index}.")
    return HTMLResponse(await render("views/file", file=files[index]))


async def _events(rt: Storage, session_id: str, seq: int, count: int) -> list[Event]:
    events = [
        event async for event in conversation.read_events_between(rt, session_id, seq - 1, seq - 1 + count)
    ]
    if not events:
        raise TurnkeeperError.of("invalid_request", f"The session has no event {seq}.")
    return events


@router.route("GET", "/sessions/{session}/events/{seq}", media_type=HTML, members=True)
async def event_frames(
    rt: Rt,
    stored: TheSession,
    seq: Seq,
    count: Annotated[int, Query(ge=1, le=DELTAS_PER_ENTRY)] = 1,
) -> Response:
    """Render events, each beside the journal record that caused it."""
    events = await _events(rt, stored.id, seq, count)
    pairs = [
        (msgspec.to_builtins(event), await rt.journal.record_at(stored.id, event.record)) for event in events
    ]
    return HTMLResponse(await render("views/frames", pairs=pairs))


@router.route("GET", "/health")
async def health_view(rt: Rt, service: TheService) -> View:
    regions = await render_regions("views/health", kafka=await kafka_status(service))
    return View(title="Health", waiting=await count_inbox(rt, None), pause_ms=3000, regions=regions)


@router.route("GET", "/health/disk", media_type=HTML)
async def health_disk(rt: Rt) -> Response:
    return HTMLResponse(await render("views/disk", disk=await get_disk_use(rt)))


@router.route("GET", "/health/checks", media_type=HTML)
async def health_checks(rt: Rt) -> Response:
    return HTMLResponse(await render("views/checks", diagnosis=await check_server(rt)))
