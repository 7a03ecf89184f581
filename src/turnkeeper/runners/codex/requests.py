"""Sees that every request from Codex gets an answer."""

import msgspec

from turnkeeper.actions.library import to_action_name
from turnkeeper.api.actions import TOOL_CALL, ActionCall
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.sessions import Approval
from turnkeeper.codex.advice import permission_advice
from turnkeeper.codex.launch import plan_sandbox
from turnkeeper.ids import new_id
from turnkeeper.journal import decisions as d
from turnkeeper.journal.codex.approvals import answer_frame
from turnkeeper.journal.state import BY_SANDBOX, HOST_REQUEST, AgentCall, State
from turnkeeper.runners.agent.approval_policy import (
    automatic_answer,
    deny_if_overdue,
    standing_answer,
)
from turnkeeper.runners.agent.network import answer_hosts
from turnkeeper.runners.codex.connection import CodexConnection
from turnkeeper.runners.codex.grants import find_danger, is_needless
from turnkeeper.runtime.checkpointing import checkpoint_before_approved
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.settings import Settings


async def answer_calls(connection: CodexConnection, settings: Settings) -> None:
    """Decide what policy can decide, and send Codex each answer that is ready."""
    writer = connection.writer
    await answer_hosts(connection, settings)
    for call_id in list(writer.state.agent.their_calls):
        call = writer.state.agent.their_calls.get(call_id)
        if call and call.method == HOST_REQUEST:
            continue
        if call and call.method == TOOL_CALL and call.action_id is None:
            await connection.record(_build_action_request(writer.state, call_id, call))
            continue
        if call and call.approval and call.verdict is None:
            await _decide(connection, settings, call, call.approval)
            call = writer.state.agent.their_calls.get(call_id)
        if call and not call.sent and call.answerable:
            verdict = call.verdict and await writer.unseal(call.verdict_key, call.verdict)
            if verdict and verdict.decision == "approve":
                await checkpoint_before_approved(writer, settings)
            elif call.verdict and call.verdict.reason and not call.action_id:
                # A refusal carries no text.
                told = f"The user denied your request, and said: {call.verdict.reason}"
                await connection.tell(call.params.get("threadId"), told)
            # A secret answer stays out of the journal, which gets the public verdict's frame.
            await connection.send(answer_frame(call, verdict), journaled=answer_frame(call, call.verdict))


async def judge_questions(writer: SessionWriter, settings: Settings) -> None:
    """Put the running turn's questions to a person, and deny those that nobody will answer."""
    for question in list(writer.state.questions.values()):
        approval = question.approval
        if approval.turn_id != writer.turn.id:
            continue
        if not question.asked:
            await writer.record(standing_answer(approval, writer.options, []) or d.PersonAsked(approval.id))
        elif not writer.turn.outcome and (
            denial := deny_if_overdue(writer, settings, approval, question.received_at)
        ):
            await writer.record(denial)


async def _decide(
    connection: CodexConnection, settings: Settings, call: AgentCall, approval: Approval
) -> None:
    writer = connection.writer
    if call.asked:
        if denial := deny_if_overdue(writer, settings, approval, call.received_at):
            await connection.record(denial)
        return
    try:
        sandbox = _find_policy(connection, settings)
    except TurnkeeperError as error:
        await connection.record(
            automatic_answer(
                approval, "deny", "policy", f"The request cannot be judged. {error.problem.detail}"
            )
        )
        return
    if is_needless(approval, sandbox):
        await connection.record(automatic_answer(approval, "approve", BY_SANDBOX, "It stays in the sandbox."))
    elif risk := find_danger(approval, sandbox):
        # A refusal carries no text, so the model is told the reason beside it.
        advice = f"Your request was declined. {risk} {permission_advice(sandbox)}"
        await connection.tell(call.params.get("threadId"), advice)
        await connection.record(automatic_answer(approval, "deny", "policy", risk))
    else:
        await connection.record(
            standing_answer(approval, writer.options, writer.state.granted) or d.PersonAsked(approval.id)
        )


def _find_policy(connection: CodexConnection, settings: Settings) -> SandboxPolicy:
    """Return the policy that a Codex runs under. An adopted one keeps the back end that it began with."""
    if connection.launch:
        return connection.launch.sandbox
    writer = connection.writer
    backend = "bubblewrap" if connection.home.has_sandbox else "codex"
    as_started = msgspec.structs.replace(settings, sandbox=backend, codex=None)
    return plan_sandbox(as_started, writer.id, writer.workspace, writer.options)


def _build_action_request(state: State, call_id: str, call: AgentCall) -> d.ActionRequested:
    action_call = ActionCall(
        id=new_id("act"),
        action=to_action_name(str(call.params.get("tool"))),
        parameters=call.params.get("arguments"),
        via="codex",
        turn_id=call.turn_id,
        trace_id=state.turn.queued.trace_id if state.turn else None,
    )
    return d.ActionRequested(action_call, call_id)
