"""Keeps track of a session's agent process, adopts it after a crash, and stops it."""

import asyncio
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from turnkeeper.api.payloads import ToolCompleted
from turnkeeper.codex.home import Home
from turnkeeper.codex.process import end_codexes
from turnkeeper.codex.spares import discard_in_thread
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import Record
from turnkeeper.journal.state import RunningCommand
from turnkeeper.process.tracking import Process
from turnkeeper.runners.agent.connection import AgentConnection
from turnkeeper.runners.agent.limit_watch import LimitWatch
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings
from turnkeeper.store.commits import SpoolCursor

C = TypeVar("C", bound=AgentConnection)


def describe_process(home: Home, process: Process, fingerprint: str) -> d.AgentProcess:
    return d.AgentProcess(home.name, process.pid, process.started, fingerprint)


class AgentSupervisor(ABC, Generic[C]):
    """Owns a session's agent process, and the connection to it. A protocol adds how to start one."""

    def __init__(self, writer: SessionWriter, settings: Settings) -> None:
        self.writer = writer
        self._settings = settings
        self.connection: C | None = None
        self._limit_watch: LimitWatch | None = None

    async def adopt(self, cursor: SpoolCursor) -> None:
        """Take over the agent that an earlier host left, if it is still there."""
        state = self.writer.state.agent
        recorded = state.process
        if recorded is None:
            return
        home = Home(self._settings.homes / recorded.home)
        if not (home.spool.exists() and home.fifo.exists() and home.stderr.exists()):
            await self.stop(f"{state.title}'s home is gone.")
            return
        process = Process.find(home.name, recorded.pid, recorded.started)
        self.connection = connection = self._connect(home, process, cursor)
        if state.thread_id is None or not connection.alive():
            await self.stop(connection.exit_message(f"{state.title} exited while no server was running."))
        else:
            await self._catch_up(connection)

    def fits(self, fingerprint: str) -> bool:
        """Tell whether the agent is at hand, and was started with what a turn needs."""
        state = self.writer.state.agent
        return bool(
            self.connection
            and state.process
            and state.process.fingerprint == fingerprint
            and self.connection.alive()
            and not state.sandbox_ended
        )

    async def check_limits(self, *, at_end: bool = False) -> None:
        """End the sandbox and raise `resource_limit` if its commands are past a limit."""
        if self._limit_watch is None and self.connection and self.connection.home.has_sandbox:
            self._limit_watch = LimitWatch(self.connection, self._settings)
        if watch := self._limit_watch:
            await (watch.check_at_end() if at_end else watch.poll())

    async def stop(self, reason: str) -> None:
        """End the agent and all that it started. Each step can be repeated after a crash."""
        recorded = self.writer.state.agent.process
        if recorded is None:
            return
        await asyncio.to_thread(end_codexes, [self._settings.homes / recorded.home])
        if self.connection:
            await self.connection.drain()
            await self._salvage(self.connection)
        self.detach()
        await asyncio.to_thread(Home(self._settings.homes / recorded.home).remove)
        state = self.writer.state.agent
        error = f"It was ended when {state.title} stopped. {reason}"
        await self.writer.record(
            *(_report_ended(*entry, error) for entry in state.commands.items()), d.AgentStopped(reason)
        )

    def detach(self) -> None:
        """Leave the agent running, for the next host."""
        if self.connection:
            self.connection.close()
            self.connection = None
            self._limit_watch = None

    async def _take_charge(self, home: Home, process: Process, records: list[Record]) -> C:
        """Journal the start of a process and connect to it. If that cannot be journaled, end it."""
        try:
            await self.writer.append(records, SpoolCursor())
        except BaseException:
            await discard_in_thread([home.folder])
            raise
        self.connection = self._connect(home, process, SpoolCursor())
        return self.connection

    @abstractmethod
    def _connect(self, home: Home, process: Process | None, cursor: SpoolCursor) -> C: ...

    @abstractmethod
    async def _catch_up(self, connection: C) -> None:
        """Settle what the earlier host may not have got through to a living agent."""

    @abstractmethod
    async def _salvage(self, connection: C) -> None:
        """Journal what a stopped agent's home knows and its output does not."""


def _report_ended(item_id: str, running: RunningCommand, error: str) -> d.Noted:
    """Complete a command that ended with its agent, which had no time to say so."""
    completed = ToolCompleted(
        item_id=item_id,
        kind="command",
        title=running.command,
        command=running.command,
        status="failed",
        error=error,
    )
    return d.note(completed, turn_id=running.turn_id, tell=running.describe_loss())
