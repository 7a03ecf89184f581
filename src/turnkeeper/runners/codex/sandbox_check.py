"""Fails a turn whose sandbox cannot start. Left alone, Codex would complete it with nothing run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.exec_server import ENVIRONMENT_ID
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.probe import PROBE, build_exec_params, probe_passed
from turnkeeper.codex.run_command import run_command
from turnkeeper.redaction import error_excerpt
from turnkeeper.runners.agent.connection import Refused
from turnkeeper.runners.codex.connection import CodexConnection
from turnkeeper.sandbox.commands import NotStarted
from turnkeeper.settings import Settings

# What decides it is the kernel, the binary and the bubblewrap on PATH, so one pass holds for every
# session of this process. A failure is not remembered: the next turn sees a repair.
_working_profiles: set[tuple[Path, str]] = set()


@asynccontextmanager
async def start_sandbox(
    connection: CodexConnection, launch: Launch, settings: Settings
) -> AsyncIterator[None]:
    """Start the sandbox while the body runs, which must not use it."""
    if not launch.sandbox.bubblewrap:
        if launch.sandbox.permissions != "full-access":
            await _probe_profile(connection, launch, settings.request_timeout)
            # At each waking, since each session has globs of its own.
            await asyncio.to_thread(connection.home.require_globs_hold, launch)
        yield
        return
    request_id = await connection.begin_call("environment/info", environmentId=ENVIRONMENT_ID)
    yield
    try:
        await connection.wait_for_reply(request_id, "environment/info")
    except Refused as error:
        # Codex drops what bubblewrap says. If the sandbox is at fault, this raises with its words.
        await asyncio.to_thread(run_command, settings.homes, launch, "true", settings.request_timeout)
        raise NotStarted.of("sandbox_unavailable", error.problem.detail) from error


async def _probe_profile(connection: CodexConnection, launch: Launch, timeout: float) -> None:
    program = (launch.program.binary, launch.program.environment["PATH"])
    if program in _working_profiles:
        return
    try:
        result = await connection.call(
            "command/exec",
            **build_exec_params(PROBE, launch.sandbox.workspace, connection.home.profile, timeout / 2),
        )
    except Refused as error:
        # A config that Codex cannot load is refused here first, and is no fault of the sandbox.
        if "config" in error.problem.detail.lower():
            raise
        raise TurnkeeperError.of("sandbox_unavailable", error.problem.detail) from error
    if not probe_passed(result["exitCode"], result["stdout"]):
        detail = f"A test command exited with {result['exitCode']}. {error_excerpt(result['stderr'])}"
        raise TurnkeeperError.of("sandbox_unavailable", detail.strip())
    _working_profiles.add(program)
