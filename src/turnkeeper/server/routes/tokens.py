"""Named tokens."""

from typing import Any

from turnkeeper.protocol.api import Page
from turnkeeper.protocol.tokens import IssuedToken, NewToken, Token
from turnkeeper.server.context import Rt, TheCaller
from turnkeeper.server.routing import Router
from turnkeeper.store import tokens

router = Router()


@router.route("POST", "/tokens", 201)
async def create_token(rt: Rt, body: NewToken) -> IssuedToken:
    """The name of a revoked token may be used again; the new token takes over its sessions."""
    return await tokens.issue(rt.database, body)


@router.route("GET", "/tokens", members=True)
async def list_tokens(rt: Rt, caller: TheCaller) -> Page[Token]:
    """With what each has used. A member gets only its own."""
    return Page([token for token in await tokens.listed(rt.database) if caller.owner in (None, token.name)])


@router.route("PATCH", "/tokens/{name}")
async def update_token(rt: Rt, name: str, body: dict[str, Any]) -> Token:
    """Change any of `max_sessions`, `max_model_tokens`, `repositories` and `actions`."""
    return await tokens.regrant(rt.database, name, body)


@router.route("POST", "/tokens/{name}/revoke")
async def revoke_token(rt: Rt, name: str) -> Token:
    """Its sessions stay, for admins to see."""
    return await tokens.revoke(rt.database, name)
