"""Sees that every request from Codex gets an answer."""

from turnkeeper import clock
from turnkeeper.actions.library import name_of_tool
from turnkeeper.api.actions import TOOL_CALL, ActionCall
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.sessions import Approval
from turnkeeper.codex.launch import permission_advice, plan_sandbox
from turnkeeper.ids import new_id
from turnkeeper.journal import decisions as d
from turnkeeper.journal.codex.approvals import answer_frame
from turnkeeper.journal.state import CodexCall, State
from turnkeeper.runners.codex.approval_policy import automatic, danger, standing_answer
from turnkeeper.runners.codex.connection import CodexConnection
from turnkeeper.runtime.checkpointing import checkpoint_before_approved


async def answer_calls(link: CodexConnection) -> None:
    seat = link.seat
    for call_id in list(seat.state.codex.codex_calls):
        call = seat.state.codex.codex_calls.get(call_id)
        if call and call.method == TOOL_CALL and call.action_id is None:
            await seat.record(requested_by_codex(seat.state, call_id, call))
            continue
        if call and call.approval and call.verdict is None:
            await _decide(link, call, call.approval)
            call = seat.state.codex.codex_calls.get(call_id)
        if call and not call.sent and call.answerable:
            verdict = call.verdict and await seat.rt.sealing.unseal(seat.id, call.verdict_key, call.verdict)
            if verdict and verdict.decision == "approve":
                await checkpoint_before_approved(seat)
            # A secret answer stays out of the journal, which gets the public verdict's frame.
            await link.send(answer_frame(call, verdict), journaled=answer_frame(call, call.verdict))


async def _decide(link: CodexConnection, call: CodexCall, approval: Approval) -> None:
    seat, settings = link.seat, link.seat.rt.settings
    if call.asked:
        if clock.now(seat.state.clock) - call.received_at > settings.approval_timeout:
            reason = f"Nobody answered in {settings.approval_timeout:g} seconds."
            await seat.record(automatic(approval, "deny", "timeout", reason))
        return
    try:
        launch = link.launch
        sandbox = launch.sandbox if launch else plan_sandbox(settings, seat.id, seat.workspace, seat.options)
    except TurnkeeperError as error:
        await seat.record(
            automatic(approval, "deny", "policy", f"It cannot be judged. {error.problem.detail}")
        )
        return
    if risk := danger(approval, sandbox):
        # A refusal carries no text, so the model is told the reason beside it.
        advice = f"Your request was declined. {risk} {permission_advice(sandbox)}"
        await link.tell(call.params.get("threadId"), advice)
        await seat.record(automatic(approval, "deny", "policy", risk))
    else:
        await seat.record(
            standing_answer(approval, seat.options, seat.state.granted) or d.PersonAsked(approval.id)
        )


def requested_by_codex(state: State, call_id: str, call: CodexCall) -> d.ActionRequested:
    action_call = ActionCall(
        id=new_id("act"),
        action=name_of_tool(str(call.params.get("tool"))),
        parameters=call.params.get("arguments"),
        via="codex",
        turn_id=call.turn_id,
        trace_id=state.turn.queued.trace_id if state.turn else None,
    )
    return d.ActionRequested(action_call, call_id)
