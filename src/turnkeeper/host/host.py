"""The session host: one task that does whatever a session's journaled state calls for.

It keeps nothing that matters in memory. After a crash, or on another machine, a new host reads
the state and goes on. It knows runners only by their traits, and it alone ends a running turn.
"""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from turnkeeper import clock
from turnkeeper.api.errors import StoreError, TurnkeeperError, problem
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import Blocker
from turnkeeper.host.clone_setup import set_up_clone
from turnkeeper.host.clone_sync import CloneSync
from turnkeeper.host.scheduler import Scheduler
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import QueuedTurn
from turnkeeper.runners.base import IDLE_POLL, Traits, TurnRunner
from turnkeeper.runtime.checkpointing import checkpoint_after, checkpoint_pause
from turnkeeper.runtime.clone_store import CloneStore
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings


def folder_written(workspace: Path, options: Options, traits: Traits) -> Path | None:
    """Return the folder that a turn must have to itself, or None if it writes to none."""
    return workspace if traits.writes_workspace and options.permissions != "read-only" else None


class SessionHost:
    """Starts a session's turns when the scheduler allows, gives each to its runner, and ends it."""

    def __init__(
        self,
        writer: SessionWriter,
        runners: Mapping[str, TurnRunner],
        scheduler: Scheduler,
        clones: CloneStore,
        settings: Settings,
    ) -> None:
        self._writer = writer
        self._runners = runners
        self._scheduler = scheduler
        self._settings = settings
        self._files = CloneSync(writer, clones, self._stop_runners)
        # The request of the turn that is running or next, which is read from the journal only once.
        self._accepted: d.TurnAccepted | None = None

    async def run(self) -> None:
        """Work until the session is asleep with nothing to run, or the scheduler has closed."""
        writer = self._writer
        scheduler = self._scheduler
        if writer.state.turn and not writer.turn.paused:
            self._mark_running()
        for runner in self._runners.values():
            await runner.adopt()
        while writer.state.needs_host:
            if writer.state.turn:
                await self._run_turn()
                continue
            interval = min([IDLE_POLL, *[await runner.between_turns() for runner in self._runners.values()]])
            # An agent can begin a turn by itself.
            if writer.state.turn or await self._start_next_turn():
                continue
            if self._awake and (reason := self._reason_to_sleep()):
                await self._stop_runners(reason)
                scheduler.set_awake(writer.id, False)
            elif scheduler.closed:
                return
            elif writer.state.needs_host:
                await writer.wait_for_change(interval)

    async def give_up(self, fault: str) -> None:
        """Stop the runners, and end the current turn with the fault that earlier hosts kept failing on."""
        writer = self._writer
        await self._stop_runners(fault)
        if turn_id := writer.state.current_turn_id:
            sent = bool(writer.state.turn and writer.state.turn.may_have_acted)
            notes = await checkpoint_after(writer, self._settings) if writer.state.turn else []
            ended = d.TurnEnded(turn_id, "lost" if sent else "failed", problem("internal_error", fault))
            await writer.record(*notes, ended)

    def detach(self) -> None:
        """Leave the runners' processes for the next host."""
        for runner in self._runners.values():
            runner.detach()
        # An agent works on while a failed host is replaced, so its turn keeps the folder.
        if self._writer.state.turn is None:
            self._scheduler.release(self._writer.id, awake=False)

    @property
    def _awake(self) -> bool:
        return any(runner.awake for runner in self._runners.values())

    async def _stop_runners(self, reason: str) -> None:
        for runner in self._runners.values():
            await runner.stop(reason)

    def _reason_to_sleep(self) -> str | None:
        state = self._writer.state
        if state.closed or state.sleep_requested:
            return "On request."
        if self._scheduler.must_sleep(state.session_id):
            return "To make room, or because the server is leaving."
        idle_limit = min(self._settings.sleep_after, state.expires_after or float("inf"))
        if clock.now(state.clock) - state.active_at > idle_limit and not state.awaits_person:
            return "It was idle."
        return None

    async def _load_accepted(self, turn: QueuedTurn) -> d.TurnAccepted:
        if self._accepted is None or self._accepted.turn_id != turn.id:
            self._accepted = await self._writer.read_accepted(turn)
        return self._accepted

    async def _start_next_turn(self) -> bool:
        """Start the next queued turn. False if there is none, or it must wait."""
        writer = self._writer
        queued = writer.state.next_turn
        if (
            queued is None
            or self._scheduler.closed
            or writer.state.reservation(clock.now(writer.state.clock))
        ):
            self._scheduler.release(writer.id, awake=self._awake)
            return False
        accepted = await self._load_accepted(queued)
        options = await writer.load_options(accepted.request)
        runner = accepted.runner
        traits = self._runners[runner.name].traits
        folder = folder_written(writer.workspace, options, traits)
        if traits.needs_process and not self._scheduler.try_acquire(writer.id, folder):
            await self._record_blocker(queued, folder)
            return False
        if traits.writes_workspace:
            # The permissions may have changed since the turn was accepted.
            runner = replace(runner, can_write=folder is not None)
        await writer.start_turn(d.TurnStarted(queued.id, runner), options)
        return True

    async def _record_blocker(self, queued: QueuedTurn, folder: Path | None) -> None:
        blocked = d.TurnBlocked(queued.id, await self._find_blocker(folder))
        if blocked != self._writer.state.blocked:
            await self._writer.record(blocked)

    async def _find_blocker(self, folder: Path | None) -> Blocker:
        holder = self._scheduler.writer_in(folder)
        if holder is None:
            return Blocker("place", "a free place")
        # An undo or an apply holds a folder too. And a clone may be a member's, who is told of nobody else.
        if not holder.startswith("ses_") or self._writer.session.source:
            return Blocker("folder", "other work in this folder")
        name = await self._writer.read_name_of(holder)
        return Blocker("folder", f"the turn of {name or holder} in this folder", holder, name)

    def _mark_running(self) -> None:
        writer = self._writer
        traits = self._runners[writer.turn.runner].traits
        if traits.needs_process:
            self._scheduler.mark_running(writer.id, folder_written(writer.workspace, writer.options, traits))
        else:
            self._scheduler.mark_running_in_process(writer.id, awake=self._awake)

    async def _run_turn(self) -> None:
        writer = self._writer
        runner = self._runners[writer.turn.runner]
        if writer.turn.paused:
            await self._wait_for_reset(runner)
        # A turn that is still paused has been stopped, and needs no place or folder to end.
        if not writer.turn.paused:
            self._mark_running()
        accepted = await self._load_accepted(writer.turn.queued)
        try:
            if runner.traits.reads_workspace and not writer.turn.sent:
                await self._files.fetch()
                await set_up_clone(writer, self._settings)
            result = await runner.run(accepted)
        except StoreError:
            raise
        except TurnkeeperError as error:
            result = d.TurnEnded(writer.turn.id, "failed", error.problem)
        match result:
            case d.FellBack():
                await writer.record(result)
            case d.TurnEnded():
                await self._end_turn(result, runner.traits)
            case d.LimitReached():
                await self._pause_turn(result)

    async def _pause_turn(self, reached: d.LimitReached) -> None:
        """End the turn's process and make its work safe, as if it had ended. Each step can be repeated."""
        await self._stop_runners("The usage limit was reached.")
        await self._files.save_with(await checkpoint_pause(self._writer, self._settings), reached)

    async def _wait_for_reset(self, runner: TurnRunner) -> None:
        """Wait with no place and no folder, until the turn has both again or is to stop."""
        writer = self._writer
        scheduler = self._scheduler
        folder = folder_written(writer.workspace, writer.options, runner.traits)
        with scheduler.pause(writer.id):
            accepted = await self._load_accepted(writer.turn.queued)
            while (paused := writer.turn.paused) and not writer.turn.stop:
                due = clock.now(writer.state.clock) >= paused.retry_at and not scheduler.closed
                if (late := runner.find_timeout(accepted)) and late.error:
                    await writer.record(d.StopRequested(paused.turn_id, late.status, late.error))
                elif due and scheduler.try_acquire(writer.id, folder):
                    await writer.record(d.LimitReset(paused.turn_id))
                else:
                    if due:
                        await self._record_blocker(writer.turn.queued, folder)
                    await writer.wait_for_change(IDLE_POLL)

    async def _end_turn(self, ended: d.TurnEnded, traits: Traits) -> None:
        # Whatever the traits: a turn that fell back may have had its first checkpoint.
        notes = await checkpoint_after(self._writer, self._settings)
        if traits.writes_workspace:
            await self._files.save_with(notes, ended)
        else:
            await self._writer.record(*notes, ended)
        self._accepted = None
        self._scheduler.release(self._writer.id, awake=self._awake)
