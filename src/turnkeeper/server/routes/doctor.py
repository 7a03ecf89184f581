"""Checks of the server's machine."""

import asyncio
from pathlib import Path
from typing import Annotated

from fastapi import Query

from turnkeeper.api.admin import CHECKS, Check, Diagnosis
from turnkeeper.doctor.examination import diagnose
from turnkeeper.server.context import Rt, TheSession
from turnkeeper.server.routing import Router

router = Router()

Checks = Annotated[list[Check] | None, Query(description="Only these checks")]


@router.route("GET", "/doctor")
async def check_server(rt: Rt, check: Checks = None) -> Diagnosis:
    """Check Codex as the server's own environment has it. No model is called."""
    return await asyncio.to_thread(diagnose, rt.settings, only=check or CHECKS)


@router.route("GET", "/sessions/{session}/doctor")
async def check_session(rt: Rt, stored: TheSession, check: Checks = None) -> Diagnosis:
    """Check Codex with the session's environment, skills and workspace."""
    options = await rt.secret_store.options(stored)
    async with rt.clones.opened(stored):
        return await asyncio.to_thread(
            diagnose, rt.settings, Path(stored.workspace), options, only=check or CHECKS
        )
