"""Sessions."""

from typing import Annotated, Any

from fastapi import Query, Request

from turnkeeper.api.sessions import NewFork, NewSession, Page, Session, SessionState
from turnkeeper.cleanup.reserve import using_reserve
from turnkeeper.server import permissions
from turnkeeper.server.context import KeyHeader, Limit, Rt, TheCaller, TheSession
from turnkeeper.server.routing import Router, cancel_on_disconnect, list_named_fields
from turnkeeper.sessions import lifecycle
from turnkeeper.sessions.validation import invalid
from turnkeeper.sessions.views import load_api_sessions, to_api_session

router = Router()


@router.route("POST", "/sessions", 201, members=True)
async def create_session(
    request: Request,
    rt: Rt,
    caller: TheCaller,
    body: NewSession,
    key: KeyHeader = None,
    attached: bool = False,
) -> Session:
    """Create a session. It is asleep until its first turn.

    If `attached`, closing the connection ends its set-up, and no session is made.
    """
    new = permissions.authorize_session(caller, body)
    named = permissions.select_settable(caller, list_named_fields(request))
    creating = lifecycle.create(rt, new, key=key, owner=caller.name, named=named)
    return to_api_session(await (cancel_on_disconnect(request, creating) if attached else creating))


@router.route("GET", "/sessions", members=True)
async def list_sessions(
    rt: Rt,
    caller: TheCaller,
    limit: Limit = 50,
    cursor: Annotated[str | None, Query(pattern=r"^\w+$")] = None,
    state: SessionState | None = None,
    metadata: Annotated[list[str] | None, Query(description="KEY=VALUE; all must match")] = None,
) -> Page[Session]:
    """List sessions, newest first. Pass a page's `next` as `cursor`."""
    if any("=" not in pair or "\0" in pair for pair in metadata or ()):
        raise invalid("A `metadata` filter is KEY=VALUE.")
    labels = dict(pair.split("=", 1) for pair in metadata or ())
    found = await rt.queries.sessions(
        limit=limit + 1, before=cursor, state=state, metadata=labels, owner=caller.owner
    )
    items = await load_api_sessions(rt.database, found[:limit])
    return Page(items, found[limit - 1].id if len(found) > limit else None)


@router.route("GET", "/sessions/{session}", members=True)
async def get_session(rt: Rt, stored: TheSession) -> Session:
    """Get a session, with its options and what it waits for."""
    return (await load_api_sessions(rt.database, [stored]))[0]


@router.route("PATCH", "/sessions/{session}", members=True)
async def update_session(rt: Rt, caller: TheCaller, stored: TheSession, body: dict[str, Any]) -> Session:
    """Change any of the options that a session is created with, from its next turn on."""
    permissions.authorize_options(caller, body)
    await permissions.refuse_apps_for_member(rt.database, stored.owner, body)
    return to_api_session(await lifecycle.configure(rt, stored, body))


@router.route("DELETE", "/sessions/{session}", 204, members=True)
async def remove_session(rt: Rt, stored: TheSession, force: bool = False, purge: bool = False) -> None:
    """Close the session and delete its history and worktree; with `force`, even with unsaved work in it.

    Its files go to the trash, unless `purge` deletes them for good.
    """
    with using_reserve(rt.settings.home):
        await lifecycle.remove(rt, stored, force=force, purge=purge)


@router.route("POST", "/sessions/{session}/close", members=True)
async def close_session(rt: Rt, stored: TheSession) -> Session:
    """Interrupt the session's turn, cancel its queue and end its agent. The history stays."""
    return to_api_session(await lifecycle.close(rt, stored))


@router.route("POST", "/sessions/{session}/dismiss", members=True)
async def dismiss_failure(rt: Rt, stored: TheSession) -> Session:
    """Clear the session's `failed_turn`, which takes it out of the inbox."""
    return to_api_session(await lifecycle.dismiss_failure(rt, stored))


@router.route("POST", "/sessions/{session}/sleep", members=True)
async def sleep_session(rt: Rt, stored: TheSession) -> Session:
    """End an idle session's agent and background commands. Its next turn wakes it."""
    return to_api_session(await lifecycle.sleep(rt, stored))


@router.route("POST", "/sessions/{session}/fork", 201, members=True)
async def fork_session(
    rt: Rt, caller: TheCaller, stored: TheSession, body: NewFork, key: KeyHeader = None
) -> Session:
    """Create a session with a copy of this one's conversation."""
    permissions.authorize_fork(caller, stored.source)
    return to_api_session(await lifecycle.fork(rt, stored, body, key=key))
