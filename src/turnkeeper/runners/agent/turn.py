"""The course of a turn on any agent. It acts on the journaled state alone, so it can begin at any point."""

import asyncio
import contextlib
import os
import stat
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Generic

from turnkeeper import clock
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.codex.rollouts import is_written_since
from turnkeeper.files import flush
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome
from turnkeeper.runners.agent.supervisor import AgentSupervisor, C
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.runtime.checkpointing import start_checkpoint_before
from turnkeeper.runtime.digest import build_digest
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.sandbox.write_gate import WriteGate
from turnkeeper.settings import Settings

_NEW_THREAD = (
    "This conversation began in an earlier thread, which cannot be continued. You have only "
    "this digest of it. The files are as that thread left them, so look before you rely on it.\n\n"
)


async def replace_thread(writer: SessionWriter, cause: str = "") -> None:
    """Have the session go on in a new thread, which is told a digest of it, and say so."""
    summary = await build_digest(writer.events(), writer.options)
    message = f"{cause} Continuing in a new thread, which knows only a digest of this session.".lstrip()
    await writer.record(
        d.ThreadChanged(None),
        d.notice("thread_replaced", message, turn_id=writer.turn.id, tell=_NEW_THREAD + summary),
    )


def _secure_files(folder: Path, since: float) -> None:
    """Make the files that were written since then private and durable. No link is followed."""
    for _, _, names, parent in os.fwalk(folder) if folder.exists() else ():
        for name in (".", *names):
            # An agent inside the sandbox, or its commands, can put anything here and take it away again.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                status = os.stat(name, dir_fd=parent, follow_symlinks=False)
                is_plain = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
                # A new file is known by its mode, whatever the clock did.
                if is_plain and (is_written_since(status, since) or status.st_mode & 0o077):
                    _secure(name, parent)


def _secure(name: str, parent: int) -> None:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        # A umask for the agent would also apply to the files that it writes in the workspace.
        os.fchmod(descriptor, 0o700 if name == "." else 0o600)
        flush(descriptor)
    finally:
        os.close(descriptor)


class AgentTurn(ABC, Generic[C]):
    """Sends a turn to an agent unless that has been done, and follows it to its outcome."""

    def __init__(
        self,
        supervisor: AgentSupervisor[C],
        settings: Settings,
        budget: TokenBudget,
        accepted: d.TurnAccepted,
    ) -> None:
        self.supervisor = supervisor
        self.writer = supervisor.writer
        self.settings = settings
        self.accepted = accepted
        self.request = accepted.request
        self._budget = budget
        self._started_at = self.writer.turn.started_at
        # The turn's first checkpoint, until its notices are recorded.
        self._checkpoint: asyncio.Future[list[d.Noted]] | None = None

    @abstractmethod
    async def _prepare_connection(self) -> C:
        """Return an agent that has the session's thread open."""

    @abstractmethod
    async def _send(self) -> Outcome | None:
        """Send the turn, or say why it must not be sent."""

    @abstractmethod
    async def _follow(self) -> Outcome:
        """Serve the agent until it is done with the turn."""

    def _never_began(self, error: TurnkeeperError) -> bool:
        """Tell whether this error shows that the agent dropped the turn unread."""
        return False

    def _find_gate(self) -> WriteGate | None:
        """Return a gate that all of the connected agent's writes must pass, if there is one."""
        return None

    async def _run_to_outcome(self) -> Outcome:
        """Return the outcome. A fault is raised only if the agent never got the turn."""
        connection = self.supervisor.connection
        if connection and (gate := connection.home.sandbox.gate) and gate.is_closed:
            # An earlier host died before its checkpoint was done, so the turn has written nothing yet.
            self._checkpoint = start_checkpoint_before(self.writer, self.settings)
            self._checkpoint.add_done_callback(lambda _: gate.open())
            await self._finish_checkpoint()
        try:
            outcome = await self._send_and_follow()
        finally:
            if self._checkpoint:
                await asyncio.wait([self._checkpoint])
        await self._finish_checkpoint()
        return outcome

    async def _send_and_follow(self) -> Outcome:
        writer = self.writer
        try:
            refusal = None if writer.turn.sent else await self._send()
            outcome = refusal or await self._follow()
        except TurnkeeperError as error:
            if isinstance(error, StoreError) or not writer.turn.sent:
                raise
            # Stopping the agent ends its sandbox too, which must not be taken for the cause.
            earlier_stop = writer.turn.stop
            await self.supervisor.stop(error.problem.detail)
            cut_short = Outcome("failed" if self._never_began(error) else "lost", error.problem)
            outcome = writer.turn.outcome or earlier_stop or cut_short
        # The agent may have completed the turn all the same, with its commands killed.
        if (stop := writer.turn.stop) and stop.error and stop.error.code == "resource_limit":
            return stop
        return outcome

    async def _find_refusal(self) -> Outcome | None:
        """Return the outcome of a turn that is over before it is sent."""
        writer = self.writer
        if refusal := writer.turn.stop or await self._check_budget():
            return refusal
        if not writer.workspace.is_dir():
            raise TurnkeeperError.of("workspace_invalid", f"{writer.workspace} no longer exists.")
        return None

    async def _wake(self) -> C:
        """Get the agent ready while the turn's first checkpoint is taken.

        If a gate can hold the agent's writes back, the checkpoint goes on beside the model's call.
        """
        writer = self.writer
        if self.request.new_thread and writer.state.thread_id and not writer.turn.prompted:
            await self.supervisor.stop("The thread was abandoned.")
            await replace_thread(writer)
        awake = self.supervisor.connection
        self._checkpoint = start_checkpoint_before(writer, self.settings)
        try:
            connection = await self._prepare_connection()
        except TurnkeeperError as error:
            if error.code not in ("codex_died", "agent_died"):
                raise
            # Nothing has been sent, so nothing can be done twice.
            connection = await self._prepare_connection()
        # An agent that has only just started may not have named its MCP servers yet.
        if connection is awake and (gate := self._find_gate()):
            gate.close()
            self._checkpoint.add_done_callback(lambda _: gate.open())
        else:
            await self._finish_checkpoint()
        # An interrupt may have come meanwhile.
        await writer.catch_up()
        return connection

    async def _finish_checkpoint(self) -> None:
        if self._checkpoint:
            notices = await asyncio.shield(self._checkpoint)
            self._checkpoint = None
            if notices:
                await self.writer.record(*notices)

    async def _check_budget(self) -> Outcome | None:
        spent = await self._budget.check(self.request.token_budget)
        return Outcome("timed_out", spent) if spent else None

    def _require_prompt_stop(self, connection: C) -> None:
        """Raise if the turn was to stop a while ago."""
        limit = self.settings.interrupt_timeout
        if clock.now(self.writer.state.clock) - self.writer.turn.stop_requested_at > limit:
            detail = f"{connection.title} ignored an interrupt for {limit:g} seconds."
            raise TurnkeeperError.of(connection.UNRESPONSIVE, detail)

    async def _secure_conversation(self) -> None:
        # The two differ if the clock was set meanwhile.
        since = min(self._started_at, self.writer.turn.started_at)
        await asyncio.to_thread(_secure_files, self.settings.rollouts(self.writer.id), since)
