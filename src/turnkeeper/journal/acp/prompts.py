"""Our requests to an agent, and what their replies make of the turn.

An agent runs a prompt as often as it gets it, so one that was journaled is never sent again. Each is
followed by a receipt, and a new host sends a barrier. If the barrier is answered and nothing shows that
the prompt arrived, the turn is lost.
"""

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import problem
from turnkeeper.journal.acp import frames as f
from turnkeeper.journal.acp.faults import classify_error, classify_stop
from turnkeeper.journal.acp.messages import complete_text
from turnkeeper.journal.jsonrpc import Frame
from turnkeeper.journal.reducer.decisions import decline_steer
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import Outcome, RunningTurn
from turnkeeper.redaction import error_excerpt

_UNDELIVERED = Outcome(
    "lost",
    problem(
        "agent_died",
        "The server died while it sent the prompt, and nothing shows whether the agent got it.",
        hint="Check the workspace, then send the turn again.",
    ),
)


def on_sent(r: Reduction, frame: Frame) -> None:
    acp = r.acp
    turn = r.state.turn
    request_id = str(frame.id)
    if frame.method == f.RECEIPT:
        acp.receipt = request_id
    elif frame.method == f.BARRIER:
        acp.barrier = request_id
    elif turn and frame.method == f.PROMPT:
        complete_text(r)
        acp.tools = {key: tool for key, tool in acp.tools.items() if key in r.state.agent.commands}
        acp.prompt = request_id
        acp.prompted = True
        acp.delivered = False
        acp.calls_before = acp.calls
        acp.estimated_before = acp.estimated
        turn.sent = True
        r.touch("turn.started")
    elif turn and frame.method == f.CANCEL:
        turn.interrupt_sent = True
    # A steer is sent under its own id.
    elif turn and (steer := turn.steers.get(request_id)):
        steer.sent = True
        steer.in_doubt = True


def on_reply(r: Reduction, frame: Frame) -> None:
    acp = r.acp
    turn = r.sent_turn
    request_id = str(frame.id)
    if turn is None:
        return
    if request_id == acp.receipt:
        note_delivery(r)
    elif request_id == acp.barrier and not (acp.delivered or turn.outcome):
        turn.outcome = _UNDELIVERED
    elif request_id == acp.prompt:
        note_delivery(r)
        acp.prompt = None
        turn.outcome = turn.outcome or _judge(r, turn, frame)
        r.touch("turn.completed")
    elif request_id in turn.steers:
        _on_steer_reply(r, turn, request_id, frame)


def note_delivery(r: Reduction) -> None:
    """Record that the agent has the running turn's prompt, and the notes that went with it."""
    if r.acp.delivered or (turn := r.sent_turn) is None:
        return
    r.acp.delivered = True
    turn.prompted = True
    r.note_thread_written()


def _judge(r: Reduction, turn: RunningTurn, frame: Frame) -> Outcome:
    """Return the outcome of a prompt. Whatever is not plainly a success is a failure."""
    try:
        result = msgspec.json.decode(frame.result, type=f.PromptResult)
    except msgspec.ValidationError:
        result = f.PromptResult()
    if not r.acp.is_metered:
        _count_reported_usage(r, turn, result)
    if failure := _find_failure(turn, frame, result, r.acp.title):
        r.acp.text = None
        return failure
    complete_text(r)
    return Outcome("completed")


def _find_failure(turn: RunningTurn, frame: Frame, result: f.PromptResult, title: str) -> Outcome | None:
    # First, since some agents say `end_turn` of a turn that they cancelled.
    if turn.stop:
        return turn.stop
    if frame.error:
        return classify_error(frame.error, title)
    if result.stop_reason != "end_turn":
        return classify_stop(result.stop_reason, title)
    return Outcome("failed", turn.fault) if turn.fault else None


def _count_reported_usage(r: Reduction, turn: RunningTurn, result: f.PromptResult) -> None:
    title = r.acp.title
    if result.usage:
        r.spend(result.usage.to_usage(), context_window=r.acp.context_window)
        message = f"The turn's usage is {title}'s own count, which may leave out model calls."
    else:
        message = f"{title} reported no usage, so the turn's tokens are not counted."
    r.emit(turn.id, p.Notice("usage_partial", message=message))


def _on_steer_reply(r: Reduction, turn: RunningTurn, steer_id: str, frame: Frame) -> None:
    if frame.error is None and msgspec.json.decode(frame.result, type=f.SteerResult).outcome == "injected":
        del turn.steers[steer_id]
        r.emit(turn.id, p.SteerApplied(steer_id))
        return
    turn.steers[steer_id].in_doubt = False
    reason = error_excerpt(frame.error.message) if frame.error else f"{r.acp.title} was done with the turn."
    decline_steer(r, turn, steer_id, reason)
