"""Named tokens."""

from typing import Any

import msgspec

from turnkeeper.actions.library import load_granted_actions
from turnkeeper.api.auth import Grants, IssuedToken, NewToken, Token
from turnkeeper.api.sessions import Page
from turnkeeper.server.context import Rt, TheCaller
from turnkeeper.server.routing import Router
from turnkeeper.sessions.validation import invalid
from turnkeeper.settings import Settings
from turnkeeper.store import tokens
from turnkeeper.workspace.clones.remotes import check_address

router = Router()


def _check(settings: Settings, grants: Grants) -> None:
    """Refuse bad grants, so that the admin hears of a slip and no URL with a password is stored."""
    load_granted_actions(settings, grants.actions)
    for repository in grants.repositories:
        check_address(repository)


@router.route("POST", "/tokens", 201)
async def create_token(rt: Rt, body: NewToken) -> IssuedToken:
    """Issue a token. The name of a revoked token may be used again; the new token takes over its sessions."""
    _check(rt.settings, body)
    return await tokens.issue(rt.database, body)


@router.route("GET", "/tokens", members=True)
async def list_tokens(rt: Rt, caller: TheCaller) -> Page[Token]:
    """List tokens, with what each has used. A member gets only its own."""
    return Page(
        [token for token in await tokens.list_tokens(rt.database) if caller.owner in (None, token.name)]
    )


@router.route("PATCH", "/tokens/{name}")
async def update_token(rt: Rt, name: str, body: dict[str, Any]) -> Token:
    """Change any of `max_sessions`, `max_model_tokens`, `period`, `repositories` and `actions`."""
    try:
        _check(rt.settings, msgspec.convert(body, Grants))
    except msgspec.ValidationError as error:
        raise invalid(f"The body: {error}") from error
    return await tokens.update_grants(rt.database, name, body)


@router.route("POST", "/tokens/{name}/revoke")
async def revoke_token(rt: Rt, name: str) -> Token:
    """Revoke a token. Its sessions stay, for admins to see."""
    return await tokens.revoke(rt.database, name)
