"""Declared actions."""

from typing import Any

from fastapi import Request

from turnkeeper.actions.library import list_declared_files
from turnkeeper.api.actions import ActionInfo, ActionRecord
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import Page
from turnkeeper.server.context import KeyHeader, Rt, TheCaller, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import action_calls

router = Router()


@router.route("GET", "/actions", members=True)
async def list_declared_actions(rt: Rt, caller: TheCaller) -> Page[ActionInfo]:
    """List the declared actions. A member gets those on its token's list."""
    grants = list_declared_files(rt.settings) if caller.admin else caller.grants.actions
    return Page(action_calls.list_actions(rt.settings, Options(actions=grants)))


@router.route("GET", "/sessions/{session}/actions", members=True)
async def list_granted_actions(rt: Rt, stored: TheSession) -> Page[ActionInfo]:
    """List the actions that the session was granted."""
    return Page(action_calls.list_actions(rt.settings, await rt.secret_store.options(stored)))


@router.route("POST", "/sessions/{session}/actions/{name}", members=True)
async def call_action(
    request: Request, rt: Rt, stored: TheSession, name: str, body: dict[str, Any], key: KeyHeader = None
) -> ActionRecord:
    """Call an action.

    The body is the parameters. `name` may leave out the file where that is unambiguous. Any outcome but a
    success is an error, with the record in `context.call`.
    """
    return await action_calls.call_action(rt, stored, name, body, key, request.state.trace_id)
