"""The session host: one task that does whatever a session's journaled state calls for.

It keeps nothing that matters in memory. After a crash, or on another machine, a new host reads
the state and goes on.
"""

from pathlib import Path

from turnkeeper import clock
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import codex_runner
from turnkeeper.codex.spares import Spares
from turnkeeper.host.action_dispatcher import dispatching_actions
from turnkeeper.host.clone_sync import CloneSync, end_with_files
from turnkeeper.host.scheduler import Scheduler
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome, QueuedTurn
from turnkeeper.runners.choice import fallback
from turnkeeper.runners.codex.connection import IDLE_POLL
from turnkeeper.runners.codex.requests import answer_calls
from turnkeeper.runners.codex.supervisor import Supervisor
from turnkeeper.runners.codex.turn import CodexTurn
from turnkeeper.runners.other_turn import OtherTurn
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.runtime.checkpointing import checkpoint_after
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.reading import partial_text
from turnkeeper.runtime.schemas import parse_output
from turnkeeper.runtime.writer import SessionWriter


async def host_session(
    rt: Storage, session_id: str, spares: Spares, scheduler: Scheduler, *, give_up: str | None = None
) -> None:
    """Returns when the session is asleep with nothing to run. If cancelled, it leaves Codex running.

    `give_up` is the fault that earlier hosts kept failing with: the current turn is ended with it.
    """
    with rt.journal.changes.watch(session_id) as watch:
        supervisor = Supervisor(await SessionWriter.take(rt, session_id, watch), spares)
        host = SessionHost(supervisor, scheduler)
        try:
            async with dispatching_actions(supervisor.writer):
                await (host.give_up(give_up) if give_up else host.run())
        finally:
            supervisor.let_go()
            # Codex works on while a failed host is replaced, so its turn keeps the folder.
            if supervisor.writer.state.turn is None:
                scheduler.rest(session_id, awake=False)


def folder_written(workspace: Path, options: Options) -> Path | None:
    return None if options.permissions == "read-only" else workspace


class SessionHost:
    def __init__(self, supervisor: Supervisor, scheduler: Scheduler) -> None:
        self.supervisor, self.writer, self.scheduler = supervisor, supervisor.writer, scheduler
        self._files, self._budget = CloneSync(supervisor), TokenBudget(self.writer)
        self._next: d.TurnAccepted | None = None
        self._said_waiting: str | None = None

    async def run(self) -> None:
        writer, scheduler = self.writer, self.scheduler
        if writer.state.turn:
            scheduler.resume(writer.id, folder_written(writer.workspace, writer.options))
        await self.supervisor.adopt()
        while writer.state.needs_host:
            await self._tend_codex()
            if writer.state.turn:
                await (self._run_turn() if writer.turn.runner == "codex" else self._answer_without_codex())
                continue
            reserved = writer.state.reservation(clock.now(writer.state.clock))
            queued = None if scheduler.closed or reserved else writer.state.next_turn
            if queued is None:
                scheduler.rest(writer.id, awake=self.supervisor.connection is not None)
            elif await self._start(queued):
                continue
            if self.supervisor.connection and (reason := self._reason_to_sleep()):
                await self.supervisor.retire(reason)
                scheduler.note_awake(writer.id, False)
            elif scheduler.closed:
                return
            elif writer.state.needs_host:
                await writer.pause(
                    self.supervisor.connection.poll_interval if self.supervisor.connection else IDLE_POLL
                )

    async def give_up(self, fault: str) -> None:
        writer = self.writer
        await self.supervisor.retire(fault)
        if turn_id := writer.state.current_turn_id:
            sent = bool(writer.state.turn and writer.state.turn.sent)
            error = TurnkeeperError.of("internal_error", fault).problem
            changes = await checkpoint_after(writer) if writer.state.turn else []
            await writer.record(*changes, d.TurnEnded(turn_id, "lost" if sent else "failed", error))

    async def _tend_codex(self) -> None:
        """Between turns, commands finish and sub-agents work on."""
        connection = self.supervisor.connection
        if connection is None or self.writer.state.turn:
            return
        try:
            alive = connection.alive()
            await connection.pump()
            if not alive:
                raise TurnkeeperError.of("codex_died", connection.exit_message("Codex exited between turns."))
            connection.require_working()
            if self.writer.state.codex.agents and (spent := await self._budget.spent()):
                raise TurnkeeperError(spent)
            await answer_calls(connection)
        except StoreError:
            raise
        except TurnkeeperError as error:
            await self.supervisor.retire(error.problem.detail)

    def _reason_to_sleep(self) -> str | None:
        state = self.writer.state
        if state.closed or state.sleep_requested:
            return "On request."
        if self.scheduler.must_sleep(state.session_id):
            return "To make room, or because the server is leaving."
        patience = min(self.writer.rt.settings.sleep_after, state.expires_after or float("inf"))
        if clock.now(state.clock) - state.active_at > patience and not state.pending_approvals:
            return "It was idle."
        return None

    async def _accepted(self, turn: QueuedTurn) -> d.TurnAccepted:
        if self._next is None or self._next.turn_id != turn.id:
            self._next = await self.writer.accepted(turn)
        return self._next

    async def _start(self, queued: QueuedTurn) -> bool:
        writer = self.writer
        accepted = await self._accepted(queued)
        options = await writer.options_for(accepted.request)
        if accepted.runner.name != "codex":
            await writer.start(d.TurnStarted(queued.id, accepted.runner), options)
            return True
        folder = folder_written(writer.workspace, options)
        if self.scheduler.request(writer.id, folder):
            await writer.start(d.TurnStarted(queued.id, codex_runner(options)), options)
            return True
        if self._said_waiting != queued.id:
            self._said_waiting = queued.id
            busy = (
                "another session's turn in this folder"
                if self.scheduler.writer_in(folder)
                else "a free place"
            )
            await writer.record(d.notice("waiting", f"Waiting for {busy}.", turn_id=queued.id))
        return False

    async def _run_turn(self) -> None:
        writer = self.writer
        accepted = await self._accepted(writer.turn.queued)
        self.scheduler.resume(writer.id, folder_written(writer.workspace, writer.options))
        output = None
        try:
            if not writer.turn.sent:
                await self._files.fetch()
            outcome = await CodexTurn(self.supervisor, accepted).run()
            if outcome.status == "completed" and (schema := accepted.request.output_schema) is not None:
                output = await parse_output(writer.turn.message.text if writer.turn.message else "", schema)
        except StoreError:
            raise
        except TurnkeeperError as error:
            stand_in = fallback(writer.options, accepted.request, accepted.kind, error.problem)
            if stand_in and not writer.turn.sent:
                await writer.record(d.FellBack(writer.turn.id, stand_in))
                return
            outcome = Outcome("failed", error.problem)
        await self._end(outcome, output)

    async def _answer_without_codex(self) -> None:
        self.scheduler.run_aside(self.writer.id, awake=self.supervisor.connection is not None)
        try:
            if self.writer.turn.runner == "inspect":
                await self._files.fetch()
            ended = await OtherTurn(self.writer, await self._accepted(self.writer.turn.queued)).run()
        except StoreError:
            raise
        except TurnkeeperError as error:
            ended = d.TurnEnded(self.writer.turn.id, "failed", error.problem)
        await self._record_ending(ended)

    async def _end(self, outcome: Outcome, output: object) -> None:
        writer, turn = self.writer, self.writer.turn
        partial = None
        if outcome.status != "completed":
            partial = await partial_text(writer.rt, writer.id, turn.id, turn.queued.seq)
        await self._record_ending(d.TurnEnded(turn.id, outcome.status, outcome.error, partial, output))

    async def _record_ending(self, ended: d.TurnEnded) -> None:
        writer = self.writer
        await end_with_files(writer, await checkpoint_after(writer), ended)
        self._next = None
        self.scheduler.rest(writer.id, awake=self.supervisor.connection is not None)
