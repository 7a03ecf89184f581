"""The life of a call to a declared action: requested, perhaps held for approval, sent, ended."""

import msgspec
from msgspec.structs import asdict

from turnkeeper.api import payloads as p
from turnkeeper.api.sessions import Approval
from turnkeeper.journal import decisions as d
from turnkeeper.journal.codex.frames import Scoped
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import PendingAction


def on_requested(r: Reduction, requested: d.ActionRequested) -> None:
    call = requested.call
    r.state.actions.setdefault(call.id, PendingAction(call, requested.codex_call))
    if waiting := r.state.agent.their_calls.get(requested.codex_call or ""):
        waiting.action_id = call.id


def on_held(r: Reduction, held: d.ActionHeld) -> None:
    pending = r.state.actions.get(held.call_id)
    waiting = pending and r.state.tool_call_for(pending)
    if pending and pending.codex_call and waiting and waiting.approval is None:
        waiting.approval = Approval(
            id=pending.codex_call,
            session_id=r.state.session_id,
            turn_id=waiting.turn_id,
            kind="action",
            summary=held.summary,
            item_id=waiting.params.get("callId"),
            agent=r.agent(msgspec.convert(waiting.params, Scoped)),
            reason=held.description,
        )


def on_sent(r: Reduction, sent: d.ActionSent) -> None:
    if pending := r.state.actions.get(sent.call_id):
        pending.sent = sent.dispatch
        r.emit(pending.call.turn_id, p.ActionStarted(**asdict(pending.call) | asdict(sent.dispatch)))


def on_ended(r: Reduction, ended: d.ActionEnded) -> None:
    state = r.state
    record = ended.record
    pending = state.actions.pop(record.id, None)
    if pending is None:
        return
    r.emit(record.turn_id, p.ActionCompleted(**asdict(record)))
    r.touch("action.completed")
    state.used_at = r.now
    turn = state.turn if state.turn and state.turn.id == record.turn_id else None
    if waiting := state.tool_call_for(pending):
        waiting.record = record
    elif turn and record.via == "message":
        turn.actions.append(record)
    elif pending.sent:
        r.tell_of_action(record)
