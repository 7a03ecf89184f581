"""Answers a message that matches declared actions by calling them, with no model."""

import msgspec

from turnkeeper.api.actions import ActionCall, ActionRecord, Routed
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.sessions import NewTurn
from turnkeeper.journal import decisions as d
from turnkeeper.runners.base import traits_of
from turnkeeper.runners.in_process import LIMIT_POLL, InProcessRunner, Result


class ActionRunner(InProcessRunner):
    """Asks for a turn's calls one by one, until one fails. The host's dispatcher sends them."""

    traits = traits_of("action")

    async def _answer(self, accepted: d.TurnAccepted, result: Result) -> None:
        try:
            await self._call_all(accepted.request, accepted.routed or Routed())
        finally:
            records = self._writer.turn.actions
            result.text = "\n".join(record.for_person() for record in records if not record.error)
            result.output = msgspec.to_builtins(records) or None

    async def _call_all(self, request: NewTurn, routed: Routed) -> None:
        if routed.refusal:
            raise TurnkeeperError(routed.refusal)
        turn = self._writer.turn.queued
        for number, command in enumerate(routed.commands, 1):
            call = ActionCall(
                id=f"act_{turn.id.removeprefix('turn_')}_{number}",
                action=command.action,
                parameters=command.parameters,
                via="message",
                turn_id=turn.id,
                trace_id=turn.trace_id,
            )
            if error := (await self._call(request, call, number)).error:
                if error.code == "action_cancelled":
                    self._check_limits(request)
                raise TurnkeeperError(error)

    async def _call(self, request: NewTurn, call: ActionCall, number: int) -> ActionRecord:
        """Return the call's record, asking for the call unless an earlier host has."""
        writer = self._writer
        while len(writer.turn.actions) < number:
            self._check_limits(request)
            if call.id in writer.state.actions:
                await writer.wait_for_change(LIMIT_POLL)
            else:
                await writer.record(d.ActionRequested(call))
        return writer.turn.actions[number - 1]
