"""Holds an awake session to its limits, in turns and between them."""

import asyncio
import time

from turnkeeper.codex.limits import create_monitor, plan_limits
from turnkeeper.journal import decisions as d
from turnkeeper.runners.agent.connection import AgentConnection
from turnkeeper.sandbox.limits import Breach
from turnkeeper.settings import Settings

_BUSY_SECONDS = 0.25
_IDLE_SECONDS = 2


class LimitWatch:
    """Checks one agent's sandbox in a thread, so that measuring a large folder holds up no output."""

    def __init__(self, connection: AgentConnection, settings: Settings) -> None:
        self._connection = connection
        writer = connection.writer
        limits = connection.limits or plan_limits(settings, writer.options)
        self._monitor = create_monitor(connection.home.sandbox, limits, settings.session_folder(writer.id))
        self._checking: asyncio.Future[Breach | None] | None = None
        self._checked_at = time.monotonic()

    async def poll(self) -> None:
        """Raise `resource_limit` if the last check found a breach, and start another when it is due."""
        await self._enforce(self._monitor.read_breach())
        if self._checking and self._checking.done():
            await self._finish_check()
        pause = _BUSY_SECONDS if self._connection.writer.state.agent.commands else _IDLE_SECONDS
        if self._checking is None and time.monotonic() - self._checked_at > pause:
            self._checking = asyncio.get_running_loop().run_in_executor(None, self._monitor.check)

    async def check_at_end(self) -> None:
        """Catch what a turn did since the last poll, if the session has a limit of its own."""
        options = self._connection.writer.options
        has_own = options.max_disk or options.max_memory or options.max_processes
        # The kernel ends a process at once, and only its count shows why.
        if has_own or self._connection.home.sandbox.cgroup:
            await self._finish_check()
            await self._enforce(await asyncio.to_thread(self._monitor.check, measure=bool(options.max_disk)))

    async def _finish_check(self) -> None:
        if checking := self._checking:
            self._checking = None
            self._checked_at = time.monotonic()
            await self._enforce(await checking)

    async def _enforce(self, breach: Breach | None) -> None:
        if breach is None:
            return
        error = breach.to_error()
        turn = self._connection.writer.state.turn
        told = f"{breach} All of them were ended."
        decisions: list[d.Decision] = [
            d.notice(error.code, told, turn_id=turn.id if turn else None, tell=told)
        ]
        if turn:
            decisions.append(d.StopRequested(turn.id, "failed", error.problem))
        try:
            # First, so that the turn's ending names the limit, and not a sandbox that died.
            await self._connection.record(*decisions)
        finally:
            await asyncio.to_thread(self._monitor.end_sandbox, breach)
        raise error
