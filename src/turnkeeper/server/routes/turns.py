"""Turns, and the ways to control them."""

from typing import Annotated

from fastapi import Query, Request

from turnkeeper.api.sessions import Approval, NewSteer, NewTurn, Page, Review, Steer, Turn, Verdict
from turnkeeper.runtime.reading import read_turn
from turnkeeper.server import permissions
from turnkeeper.server.context import MAX_CURSOR, KeyHeader, Limit, Rt, TheCaller, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import turns

router = Router()


@router.route("POST", "/sessions/{session}/turns", 202, members=True)
async def create_turn(
    request: Request, rt: Rt, caller: TheCaller, stored: TheSession, body: NewTurn, key: KeyHeader = None
) -> Turn:
    """Queue a turn. It is on disk when this answers."""
    permissions.authorize_turn(caller, body)
    await permissions.refuse_apps_for_member(rt.database, stored.owner, body.options)
    return await turns.submit(rt, stored, body, key=key, trace_id=request.state.trace_id)


@router.route("GET", "/sessions/{session}/turns", members=True)
async def list_turns(
    rt: Rt,
    stored: TheSession,
    limit: Limit = 50,
    cursor: Annotated[int | None, Query(ge=0, le=MAX_CURSOR)] = None,
) -> Page[Turn]:
    """List turns, newest first. Pass a page's `next` as `cursor`."""
    found = await rt.queries.turns(stored.id, limit=limit + 1, before=cursor)
    return Page(found[:limit], str(found[limit - 1].number) if len(found) > limit else None)


@router.route("GET", "/sessions/{session}/turns/{turn}", members=True)
async def get_turn(
    rt: Rt,
    stored: TheSession,
    turn: str,
    wait: Annotated[float, Query(ge=0, le=86400, description="Seconds to wait for its end")] = 0,
) -> Turn:
    """Get a turn, by id or number. With `wait`, wait so many seconds for it to end."""
    return await read_turn(rt, stored.id, await rt.queries.turn_id(stored.id, turn), wait)


@router.route("POST", "/sessions/{session}/turns/{turn}/cancel", members=True)
async def cancel_turn(rt: Rt, stored: TheSession, turn: str) -> Turn:
    """End a turn that has not started."""
    return await turns.cancel(rt, stored, await rt.queries.turn_id(stored.id, turn))


@router.route("POST", "/sessions/{session}/release", members=True)
async def release_turns(rt: Rt, stored: TheSession, turn: str | None = None) -> Page[Turn]:
    """Let the held turns run, or just one."""
    return Page(await turns.release(rt, stored, turn and await rt.queries.turn_id(stored.id, turn)))


@router.route("POST", "/sessions/{session}/steer", 202, members=True)
async def steer_turn(rt: Rt, stored: TheSession, body: NewSteer, key: KeyHeader = None) -> Steer:
    """Add input to the running turn. `steer.applied` or `steer.dropped` follows, with the same id."""
    return await turns.steer(rt, stored, body, key=key)


@router.route("POST", "/sessions/{session}/interrupt", 202, members=True)
async def interrupt_turn(rt: Rt, stored: TheSession, turn: str | None = None) -> Turn:
    """Stop the current turn, its sub-agents and the session's commands.

    With `turn`, stop that one, queued or running, and no other.
    """
    return await (
        turns.cancel(rt, stored, turn, even_if_running=True) if turn else turns.interrupt(rt, stored)
    )


@router.route("POST", "/sessions/{session}/review", 202, members=True)
async def start_review(rt: Rt, stored: TheSession, body: Review, key: KeyHeader = None) -> Turn:
    """Queue Codex's code review as a turn."""
    return await turns.start_review(rt, stored, body, key=key)


@router.route("POST", "/sessions/{session}/compact", 202, members=True)
async def start_compaction(rt: Rt, stored: TheSession, key: KeyHeader = None) -> Turn:
    """Queue a turn in which Codex summarises its thread."""
    return await turns.start_compaction(rt, stored, key=key)


@router.route("GET", "/approvals", members=True)
async def list_approvals(rt: Rt, caller: TheCaller) -> Page[Approval]:
    """List the approvals that wait for a person."""
    waiting = await rt.queries.sessions(state="waiting", owner=caller.owner)
    return Page([approval for session in waiting for approval in session.state.pending_approvals])


@router.route("POST", "/sessions/{session}/approvals/{approval}", members=True)
async def answer_approval(
    rt: Rt, caller: TheCaller, stored: TheSession, approval: str, body: Verdict
) -> Approval:
    """Approve or deny a request, or answer its questions."""
    verdict = permissions.authorize_verdict(caller, turns.find_pending_approval(stored.state, approval), body)
    return await turns.answer(rt, stored, approval, verdict)
