"""What waiting for a usage limit does to the running turn."""

from msgspec.structs import replace

from turnkeeper.api import payloads as p
from turnkeeper.journal import decisions as d
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import RunningTurn


def on_reached(r: Reduction, reached: d.LimitReached) -> None:
    """Forget what the turn had with its last Codex, so that it can be sent again."""
    turn = r.state.turn
    if turn is None or turn.id != reached.turn_id or turn.paused:
        return
    r.abandon_message(turn, "retry")
    turn.paused = reached
    turn.pauses += 1
    turn.sent = turn.interrupt_sent = turn.compacting = False
    turn.codex_id = turn.agent_gone = turn.full_until = None
    turn.outcome = None
    turn.fault = None
    if turn.message and turn.message.phase == "partial_answer":
        turn.answer_parts.append(turn.message.text)
    turn.message = None
    turn.tools = {}
    for steer in turn.steers.values():
        steer.sent = False
    when = reached.resets_at[:16].replace("T", " ")
    message = f"The plan's usage limit is reached. The turn goes on once it resets, at {when} UTC."
    r.emit(turn.id, p.LimitReached(reached.resets_at, message=message))
    r.touch("limit.reached")


def on_reset(r: Reduction, reset: d.LimitReset) -> None:
    turn = r.state.turn
    if turn and turn.id == reset.turn_id and turn.paused and not turn.stop:
        turn.paused = None
        r.state.blocked = None
        r.emit(turn.id, p.LimitReset(message="The usage limit is due to have reset, so the turn goes on."))
        r.touch("limit.reset")


def advise_resending(turn: RunningTurn, ended: d.TurnEnded) -> d.TurnEnded:
    """Return the ending, with a hint if the turn only waited: the thread has nothing to go on from."""
    if not (ended.error and turn.pauses) or turn.may_have_acted:
        return ended
    advice = "The model never got this turn's prompt, so send the whole of it again."
    return replace(ended, error=replace(ended.error, hint=f"{ended.error.hint} {advice}"))
