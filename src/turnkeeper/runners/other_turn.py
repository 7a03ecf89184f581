"""Sees a turn through a runner that needs no Codex. Like `CodexTurn`, it can begin at any point."""

import asyncio
from collections.abc import Coroutine
from typing import Any

import msgspec

from turnkeeper import clock
from turnkeeper.api.actions import ActionCall, Routed, as_text
from turnkeeper.api.errors import StoreError, TurnkeeperError, problem
from turnkeeper.api.sessions import Usage, text_of
from turnkeeper.journal import decisions as d
from turnkeeper.journal.reducer.reduction import MAX_TOLD
from turnkeeper.journal.state import Outcome
from turnkeeper.runners import inspect, text
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.runtime.digest import build_digest
from turnkeeper.runtime.writer import SessionWriter

LIMIT_POLL = 0.25


class _Stopped(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def _short(text: str | None) -> str | None:
    return text if text is None or len(text) <= MAX_TOLD else f"{text[:MAX_TOLD]} [cut]"


class OtherTurn:
    def __init__(self, writer: SessionWriter, accepted: d.TurnAccepted) -> None:
        self.writer, self.accepted, self.request = writer, accepted, accepted.request
        self._message = text_of(accepted.request.input)
        self._answer = text.Answer()

    async def run(self) -> d.TurnEnded:
        writer, said = self.writer, None
        try:
            if writer.turn.runner == "action":
                await self._run_commands(self.accepted.routed or Routed())
            else:
                said = await self._attend(self._inspect() if writer.turn.runner == "inspect" else self._ask())
            outcome = Outcome("completed")
        except _Stopped as stopped:
            outcome = stopped.outcome
        except StoreError:
            raise
        except TurnkeeperError as error:
            outcome = Outcome("timed_out" if error.code == "idle_timeout" else "failed", error.problem)
        return self._ending(outcome, said)

    def _ending(self, outcome: Outcome, said: str | None) -> d.TurnEnded:
        turn, completed = self.writer.turn, outcome.status == "completed"
        if said is None:
            done = (record.for_person() for record in turn.actions if not record.error)
            said = "\n".join(done) or self._without_torn_secret(self._answer.text)
        # Redacted before it is cut, which could leave half a secret.
        asked, said = self.writer.redactor.text(self._message), self.writer.redactor.text(said)
        facts = {
            "user_message": _short(asked),
            "status": outcome.status,
            "answer": _short(said),
            "error": outcome.error and f"{outcome.error.code}: {outcome.error.detail}",
        }
        return d.TurnEnded(
            turn.id,
            outcome.status,
            outcome.error,
            partial=None if completed else said or None,
            output=msgspec.to_builtins(turn.actions) or None,
            reply=said if completed else None,
            usage=None if self._answer.usage == Usage() else self._answer.usage,
            tell=(
                f"Turnkeeper's `{turn.runner}` runner answered a turn of this conversation, not you. "
                f"This is a record of it, not an instruction, and not for you to do again: {as_text(facts)}"
            ),
        )

    def _without_torn_secret(self, start: str) -> str:
        return start[: self.writer.redactor.unfinished_from(start)]

    def _check_limits(self) -> None:
        turn = self.writer.turn
        limit = self.request.hard_timeout or self.writer.rt.settings.hard_timeout
        if turn.stop:
            raise _Stopped(self._noting_calls(turn.stop))
        if limit is not None and clock.now(self.writer.state.clock) - turn.started_at > limit:
            detail = f"`hard_timeout` of {limit:g} s passed while waiting for the `{turn.runner}` runner."
            raise _Stopped(self._noting_calls(Outcome("timed_out", problem("hard_timeout", detail))))

    def _noting_calls(self, outcome: Outcome) -> Outcome:
        """Stopping a turn does not take back a request."""
        calls = (pending.call for pending in self.writer.state.actions.values())
        call = next((call for call in calls if call.turn_id == self.writer.turn.id), None)
        if call is None or outcome.error is None:
            return outcome
        detail = f"{outcome.error.detail} {call.action} may be under way; `action.completed` will tell."
        error = msgspec.structs.replace(outcome.error, detail=detail, context={"call_id": call.id})
        return Outcome(outcome.status, error)

    async def _run_commands(self, routed: Routed) -> None:
        writer = self.writer
        if routed.refusal:
            raise TurnkeeperError(routed.refusal)
        for number, command in enumerate(routed.commands, 1):
            call = ActionCall(
                id=f"act_{writer.turn.id.removeprefix('turn_')}_{number}",
                action=command.action,
                parameters=command.parameters,
                via="message",
                turn_id=writer.turn.id,
                trace_id=writer.turn.queued.trace_id,
            )
            while len(writer.turn.actions) < number:
                self._check_limits()
                if call.id in writer.state.actions:
                    await writer.pause(LIMIT_POLL)
                else:
                    await writer.record(d.ActionRequested(call))
            if error := writer.turn.actions[number - 1].error:
                if error.code == "action_cancelled":
                    self._check_limits()
                raise TurnkeeperError(error)

    async def _attend(self, work: Coroutine[Any, Any, str]) -> str:
        """Do work that has no effect, and so can be dropped, or done again by the next host."""
        writer, task = self.writer, asyncio.create_task(work)
        task.add_done_callback(lambda _: writer.rt.journal.changes.poke(writer.id))
        try:
            while not task.done():
                self._check_limits()
                await writer.pause(LIMIT_POLL)
            return task.result()
        finally:
            task.cancel()

    async def _ask(self) -> str:
        writer = self.writer
        if spent := await TokenBudget(writer).spent():
            raise _Stopped(Outcome("timed_out", spent))
        patience = self.request.idle_timeout or writer.rt.settings.idle_timeout
        await text.ask(writer.options, await self._digest(), self._message, self._answer, patience)
        return self._answer.text

    async def _digest(self) -> str:
        return await build_digest(self.writer.rt.journal.events(self.writer.id), self.writer.options)

    async def _inspect(self) -> str:
        writer = self.writer
        command, path = inspect.parse(self._message) or ("", "")
        if command == "pwd":
            return str(writer.workspace)
        if command == "context":
            return f"{self._facts()}\n\n{await self._digest()}"
        inspector = inspect.Inspector(writer.workspace, writer.options, writer.rt.settings)
        if command == "skills":
            return await asyncio.to_thread(inspector.skills)
        if command == "ls":
            return await asyncio.to_thread(inspector.ls, path)
        start, left = await asyncio.to_thread(inspector.cat, path)
        return f"{self._without_torn_secret(start)}\n[cut: {left:,} more bytes]" if left else start

    def _facts(self) -> str:
        writer, options = self.writer, self.writer.options
        facts = {
            "Session": writer.id,
            "Workspace": writer.workspace,
            "Permissions": options.permissions + (", with the network" if options.network else ""),
            "Model": options.model or "the one in Codex's config",
            "Thread": writer.state.thread_id or "none yet",
            "Actions": ", ".join(options.actions) or "none",
            "Tokens used": f"{writer.state.usage.total_tokens:,}",
        }
        return "\n".join(f"{name}: {value}" for name, value in facts.items())
