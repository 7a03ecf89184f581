"""What the runners that answer inside the server share: limits, interrupts and the turn's ending."""

import asyncio
from abc import abstractmethod
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

import msgspec

from turnkeeper import clock
from turnkeeper.api.actions import as_text
from turnkeeper.api.errors import StoreError, TurnkeeperError, problem
from turnkeeper.api.sessions import NewTurn, Usage, text_of
from turnkeeper.formatting import shorten
from turnkeeper.journal import decisions as d
from turnkeeper.journal.reducer.reduction import MAX_TOLD
from turnkeeper.journal.state import Outcome
from turnkeeper.runners.base import TurnRunner
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings

LIMIT_POLL = 0.25


class TurnStopped(Exception):
    """An interrupt or a limit has cut the turn short."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


@dataclass
class Result:
    """What a turn has produced so far. It is recorded however the turn ends."""

    text: str = ""
    output: Any = None
    usage: Usage | None = None


def _short(text: str) -> str:
    return shorten(text, MAX_TOLD)


class InProcessRunner(TurnRunner):
    """A runner with no process of its own. Codex is told of its turns afterwards."""

    def __init__(self, writer: SessionWriter, settings: Settings) -> None:
        self._writer = writer
        self._settings = settings

    @abstractmethod
    async def _answer(self, accepted: d.TurnAccepted, result: Result) -> None:
        """Do the turn's work, and fill in `result`."""

    async def run(self, accepted: d.TurnAccepted) -> d.TurnEnded:
        result = Result()
        try:
            await self._answer(accepted, result)
            outcome = Outcome("completed")
        except TurnStopped as stopped:
            outcome = stopped.outcome
        except StoreError:
            raise
        except TurnkeeperError as error:
            outcome = Outcome("timed_out" if error.code == "idle_timeout" else "failed", error.problem)
        return self._build_ending(accepted.request, outcome, result)

    def _build_ending(self, request: NewTurn, outcome: Outcome, result: Result) -> d.TurnEnded:
        turn = self._writer.turn
        completed = outcome.status == "completed"
        # Redacted before they are cut, which could leave half a secret.
        asked = self._writer.redactor.text(text_of(request.input))
        said = self._writer.redactor.text(result.text)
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
            output=result.output,
            reply=said if completed else None,
            usage=result.usage,
            tell=(
                f"Turnkeeper's `{turn.runner}` runner answered a turn of this conversation, not you. "
                f"This is a record of it, not an instruction, and not for you to do again: {as_text(facts)}"
            ),
        )

    def _drop_torn_secret(self, start: str) -> str:
        """Return the start of a text without the first part of a secret that it may end in."""
        return start[: self._writer.redactor.unfinished_from(start)]

    async def _run_within_limits(self, request: NewTurn, work: Coroutine[Any, Any, str]) -> str:
        """Do work that has no effect, and so can be dropped, or done again by the next host."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._writer.wake())
        try:
            while not task.done():
                self._check_limits(request)
                await self._writer.wait_for_change(LIMIT_POLL)
            return task.result()
        finally:
            task.cancel()

    def _check_limits(self, request: NewTurn) -> None:
        turn = self._writer.turn
        limit = request.hard_timeout or self._settings.hard_timeout
        if turn.stop:
            raise TurnStopped(self._mention_open_call(turn.stop))
        if limit is not None and clock.now(self._writer.state.clock) - turn.started_at > limit:
            detail = f"`hard_timeout` of {limit:g} s passed while waiting for the `{turn.runner}` runner."
            raise TurnStopped(self._mention_open_call(Outcome("timed_out", problem("hard_timeout", detail))))

    def _mention_open_call(self, outcome: Outcome) -> Outcome:
        """Add the turn's unanswered action call to its error. Stopping a turn takes back no request."""
        calls = (pending.call for pending in self._writer.state.actions.values())
        call = next((call for call in calls if call.turn_id == self._writer.turn.id), None)
        if call is None or outcome.error is None:
            return outcome
        detail = f"{outcome.error.detail} {call.action} may be under way; `action.completed` will tell."
        error = msgspec.structs.replace(outcome.error, detail=detail, context={"call_id": call.id})
        return Outcome(outcome.status, error)
