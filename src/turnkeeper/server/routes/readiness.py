"""Which runners could answer a turn now."""

import asyncio
from pathlib import Path

from turnkeeper.api.admin import Readiness
from turnkeeper.runners.readiness import readiness, server_readiness
from turnkeeper.server.context import Rt, TheSession
from turnkeeper.server.routing import Router

router = Router()


@router.route("GET", "/readiness")
async def get_readiness(rt: Rt) -> Readiness:
    """Say which runners could answer in the server's environment. It starts a Codex, but calls no model."""
    return await asyncio.to_thread(server_readiness, rt.settings)


@router.route("GET", "/sessions/{session}/readiness")
async def get_session_readiness(rt: Rt, stored: TheSession) -> Readiness:
    """Say which runners could answer with the session's environment, grants and workspace."""
    options = await rt.secret_store.options(stored)
    async with rt.clones.opened(stored):
        return await asyncio.to_thread(readiness, rt.settings, Path(stored.workspace), options)
