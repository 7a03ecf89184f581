"""Requests and their replies, in both directions."""

from typing import Any

import msgspec
from msgspec import Raw

from turnkeeper.api.actions import TOOL_CALL
from turnkeeper.api.errors import problem
from turnkeeper.api.sessions import Approval
from turnkeeper.journal.codex import approvals
from turnkeeper.journal.codex.frames import CodexRequest, OurRequest, TurnList
from turnkeeper.journal.codex.notifications import record_outcome
from turnkeeper.journal.jsonrpc import Frame, RequestId
from turnkeeper.journal.reducer.decisions import drop_steer
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import AgentCall, OurCall, Outcome
from turnkeeper.redaction import error_excerpt

TURN_METHODS = ("turn/start", "review/start", "thread/compact/start")


def on_sent(r: Reduction, frame: Frame) -> None:
    if frame.method is None:
        _on_our_answer(r, frame)
        return
    if frame.id is None:
        return
    turn = r.state.turn
    subject = None
    params = msgspec.json.decode(frame.params, type=OurRequest | None) or OurRequest()
    if turn and frame.method in TURN_METHODS:
        turn.sent = True
        subject = turn.id
        r.touch("turn.started")
    elif turn and frame.method == "turn/steer" and params.client_user_message_id in turn.steers:
        subject = params.client_user_message_id
        turn.steers[subject].sent = True
    elif turn and frame.method == "turn/interrupt" and not r.agent(params):
        turn.interrupt_sent = True
    r.state.agent.our_calls[str(frame.id)] = OurCall(frame.method, r.now, subject)


def _on_our_answer(r: Reduction, frame: Frame) -> None:
    calls = r.state.agent.their_calls
    for call_id, call in list(calls.items()):
        if call.rpc_id == frame.id:
            r.resolve(call, approvals.parse_verdict(msgspec.json.decode(frame.result)))
            call.sent = True
            # Codex confirms only approvals, with `serverRequest/resolved`.
            if call.approval is None and call.method != TOOL_CALL:
                del calls[call_id]


def on_reply(r: Reduction, frame: Frame) -> None:
    call = r.state.agent.our_calls.pop(str(frame.id), None)
    turn = r.state.turn
    if call is None or turn is None:
        return
    if frame.error:
        reason = error_excerpt(frame.error.message)
        if call.starts(turn):
            turn.outcome = Outcome("failed", problem("codex_failed", f"{call.method}: {reason}"))
        elif call.subject:
            drop_steer(r, turn, call.subject, reason)
    elif call.method == "thread/turns/list":
        for listed in msgspec.json.decode(frame.result, type=TurnList).data:
            if listed.id == turn.codex_id and listed.status != "inProgress":
                record_outcome(r, turn, listed)


def on_codex_call(r: Reduction, rpc_id: RequestId, method: str, raw: Raw) -> None:
    state = r.state
    call_id = f"ap_{state.records}"
    call = AgentCall(rpc_id, method, {}, r.now, state.turn.id if state.turn else None)
    # Listed before its parameters are read: one that we cannot read still gets an answer.
    state.agent.their_calls[call_id] = call
    r.touch(method)
    call.params = msgspec.json.decode(raw, type=dict[str, Any])
    if kind := approvals.KINDS.get(method):
        request = msgspec.convert(call.params, CodexRequest)
        call.turn_id = r.turn_id(request)
        changes = state.agent.patches.get(request.item_id or "", [])
        call.approval = Approval(
            id=call_id,
            session_id=state.session_id,
            turn_id=call.turn_id,
            agent=r.agent(request),
            **approvals.describe(kind, request, changes),
        )
