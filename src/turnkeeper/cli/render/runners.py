"""A transcript's lines, each with its style, about runners and calls to actions."""

from collections.abc import Iterator

from turnkeeper.api import payloads as p
from turnkeeper.api.sessions import Runner

Line = tuple[str, str]


def describe_runner(runner: Runner) -> Line:
    if runner.fallback:
        return f"fallback: a plain model call answers, with no tools or thread ({runner.reason})", "yellow"
    if runner.abilities:
        return f"agent: {runner.name}", "dim"
    return f"runner: {runner.name}, with no model", "dim"


def describe_action(call: p.ActionStarted | p.ActionCompleted) -> Iterator[Line]:
    if isinstance(call, p.ActionStarted):
        yield f"action: {call.action} ({call.method} {call.route})", "bold cyan"
    # A routed turn says the same in its reply, or in its error.
    elif call.via != "message":
        yield call.for_person(), "red" if call.error else "dim"
        if call.error:
            yield f"  {call.error.detail}", "red"
