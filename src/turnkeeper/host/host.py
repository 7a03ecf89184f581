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
from turnkeeper.host.action_dispatcher import making_action_calls
from turnkeeper.host.clone_sync import Fetcher, end_with_files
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
    rt: Storage, session_id: str, spares: Spares, admission: Scheduler, *, give_up: str | None = None
) -> None:
    """Returns when the session is asleep with nothing to run. If cancelled, it leaves Codex running.

    `give_up` is the fault that earlier hosts kept failing with: the current turn is ended with it.
    """
    with rt.journal.changes.watch(session_id) as watch:
        supervisor = Supervisor(await SessionWriter.take(rt, session_id, watch), spares)
        host = SessionHost(supervisor, admission)
        try:
            async with making_action_calls(supervisor.seat):
                await (host.give_up(give_up) if give_up else host.run())
        finally:
            supervisor.let_go()
            # Codex works on while a failed host is replaced, so its turn keeps the folder.
            if supervisor.seat.state.turn is None:
                admission.rest(session_id, awake=False)


def folder_written(workspace: Path, options: Options) -> Path | None:
    return None if options.permissions == "read-only" else workspace


class SessionHost:
    def __init__(self, supervisor: Supervisor, admission: Scheduler) -> None:
        self.supervisor, self.seat, self.admission = supervisor, supervisor.seat, admission
        self._files, self._allowance = Fetcher(supervisor), TokenBudget(self.seat)
        self._next: d.TurnAccepted | None = None
        self._said_waiting: str | None = None

    async def run(self) -> None:
        seat, admission = self.seat, self.admission
        if seat.state.turn:
            admission.resume(seat.id, folder_written(seat.workspace, seat.options))
        await self.supervisor.adopt()
        while seat.state.needs_host:
            await self._tend_codex()
            if seat.state.turn:
                await (self._see_through() if seat.turn.runner == "codex" else self._answer_without_codex())
                continue
            reserved = seat.state.reservation(clock.now(seat.state.clock))
            queued = None if admission.closed or reserved else seat.state.next_turn
            if queued is None:
                admission.rest(seat.id, awake=self.supervisor.link is not None)
            elif await self._start(queued):
                continue
            if self.supervisor.link and (reason := self._reason_to_sleep()):
                await self.supervisor.retire(reason)
                admission.note_awake(seat.id, False)
            elif admission.closed:
                return
            elif seat.state.needs_host:
                await seat.pause(self.supervisor.link.poll_interval if self.supervisor.link else IDLE_POLL)

    async def give_up(self, fault: str) -> None:
        seat = self.seat
        await self.supervisor.retire(fault)
        if turn_id := seat.state.current_turn_id:
            sent = bool(seat.state.turn and seat.state.turn.sent)
            error = TurnkeeperError.of("internal_error", fault).problem
            changes = await checkpoint_after(seat) if seat.state.turn else []
            await seat.record(*changes, d.TurnEnded(turn_id, "lost" if sent else "failed", error))

    async def _tend_codex(self) -> None:
        """Between turns, commands finish and sub-agents work on."""
        link = self.supervisor.link
        if link is None or self.seat.state.turn:
            return
        try:
            alive = link.alive()
            await link.pump()
            if not alive:
                raise TurnkeeperError.of("codex_died", link.last_words("Codex exited between turns."))
            link.require_working()
            if self.seat.state.codex.agents and (spent := await self._allowance.spent()):
                raise TurnkeeperError(spent)
            await answer_calls(link)
        except StoreError:
            raise
        except TurnkeeperError as error:
            await self.supervisor.retire(error.problem.detail)

    def _reason_to_sleep(self) -> str | None:
        state = self.seat.state
        if state.closed or state.sleep_requested:
            return "On request."
        if self.admission.must_sleep(state.session_id):
            return "To make room, or because the server is leaving."
        patience = min(self.seat.rt.settings.sleep_after, state.expires_after or float("inf"))
        if clock.now(state.clock) - state.active_at > patience and not state.pending_approvals:
            return "It was idle."
        return None

    async def _accepted(self, turn: QueuedTurn) -> d.TurnAccepted:
        if self._next is None or self._next.turn_id != turn.id:
            self._next = await self.seat.accepted(turn)
        return self._next

    async def _start(self, queued: QueuedTurn) -> bool:
        seat = self.seat
        accepted = await self._accepted(queued)
        options = await seat.options_for(accepted.request)
        if accepted.runner.name != "codex":
            await seat.start(d.TurnStarted(queued.id, accepted.runner), options)
            return True
        folder = folder_written(seat.workspace, options)
        if self.admission.request(seat.id, folder):
            await seat.start(d.TurnStarted(queued.id, codex_runner(options)), options)
            return True
        if self._said_waiting != queued.id:
            self._said_waiting = queued.id
            busy = (
                "another session's turn in this folder"
                if self.admission.writer_in(folder)
                else "a free place"
            )
            await seat.record(d.notice("waiting", f"Waiting for {busy}.", turn_id=queued.id))
        return False

    async def _see_through(self) -> None:
        seat = self.seat
        accepted = await self._accepted(seat.turn.queued)
        self.admission.resume(seat.id, folder_written(seat.workspace, seat.options))
        output = None
        try:
            if not seat.turn.sent:
                await self._files.fetch()
            outcome = await CodexTurn(self.supervisor, accepted).run()
            if outcome.status == "completed" and (schema := accepted.request.output_schema) is not None:
                output = await parse_output(seat.turn.message.text if seat.turn.message else "", schema)
        except StoreError:
            raise
        except TurnkeeperError as error:
            stand_in = fallback(seat.options, accepted.request, accepted.kind, error.problem)
            if stand_in and not seat.turn.sent:
                await seat.record(d.FellBack(seat.turn.id, stand_in))
                return
            outcome = Outcome("failed", error.problem)
        await self._end(outcome, output)

    async def _answer_without_codex(self) -> None:
        self.admission.run_aside(self.seat.id, awake=self.supervisor.link is not None)
        try:
            if self.seat.turn.runner == "inspect":
                await self._files.fetch()
            ended = await OtherTurn(self.seat, await self._accepted(self.seat.turn.queued)).run()
        except StoreError:
            raise
        except TurnkeeperError as error:
            ended = d.TurnEnded(self.seat.turn.id, "failed", error.problem)
        await self._record_ending(ended)

    async def _end(self, outcome: Outcome, output: object) -> None:
        seat, turn = self.seat, self.seat.turn
        partial = None
        if outcome.status != "completed":
            partial = await partial_text(seat.rt, seat.id, turn.id, turn.queued.seq)
        await self._record_ending(d.TurnEnded(turn.id, outcome.status, outcome.error, partial, output))

    async def _record_ending(self, ended: d.TurnEnded) -> None:
        seat = self.seat
        await end_with_files(seat, await checkpoint_after(seat), ended)
        self._next = None
        self.admission.rest(seat.id, awake=self.supervisor.link is not None)
