"""Tells when an agent's turn has run out of time, and what it was waiting for."""

from turnkeeper.api.errors import problem
from turnkeeper.api.options import CODEX
from turnkeeper.api.sessions import NewTurn
from turnkeeper.journal.state import Outcome, RunningTurn, State
from turnkeeper.settings import Settings


def _awaited(state: State, turn: RunningTurn) -> str:
    if turn.paused:
        return "the usage limit to reset"
    if state.awaits_person:
        return "a person"
    if turn.tools:
        return f"a tool ({', '.join(sorted(set(turn.tools.values())))})"
    return "the model" if turn.codex_id or turn.runner != CODEX else "Codex to start the turn"


def find_timeout(
    state: State, turn: RunningTurn, request: NewTurn, settings: Settings, now: float
) -> Outcome | None:
    """Return the outcome for the first time limit that has passed, or None."""
    idle = now - state.active_at

    def timed_out(code: str, limit: str, seconds: float, awaited: str) -> Outcome:
        detail = (
            f"`{limit}` of {seconds:g} s passed while waiting for {awaited}. "
            f"The last activity, {idle:.1f} s before, was {state.activity}."
        )
        facts = {"seconds": seconds, "idle_seconds": round(idle, 3), "last_activity": state.activity}
        return Outcome("timed_out", problem(code, detail, hint=None, limit=limit, awaited=awaited, **facts))

    hard = request.hard_timeout or settings.hard_timeout
    if hard is not None and now - turn.started_at > hard:
        return timed_out("hard_timeout", "hard_timeout", hard, _awaited(state, turn))
    if turn.paused:
        return None
    for call in state.agent.our_calls.values():
        if call.subject and now - call.sent_at > settings.request_timeout:
            awaited = f"the reply to {call.method}"
            return timed_out("codex_unresponsive", "request_timeout", settings.request_timeout, awaited)
    # A command that prints nothing sends nothing, however hard it works.
    idle_limit = (request.idle_timeout or settings.idle_timeout) * (
        settings.command_timeout_factor if turn.tools else 1
    )
    # An action has a timeout of its own.
    in_action = any(map(state.tool_call_for, state.actions.values()))
    if idle > idle_limit and not (state.awaits_person or in_action):
        return timed_out("idle_timeout", "idle_timeout", idle_limit, _awaited(state, turn))
    return None
