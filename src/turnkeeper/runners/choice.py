"""Picks a turn's runner as the turn is accepted."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from turnkeeper.actions import routing
from turnkeeper.actions.library import Action, find, load_granted_actions
from turnkeeper.agents.definitions import find_agent
from turnkeeper.api.actions import Routed
from turnkeeper.api.errors import Problem, TurnkeeperError
from turnkeeper.api.options import CODEX, Options
from turnkeeper.api.sessions import (
    Abilities,
    NewTurn,
    Runner,
    TurnKind,
    codex_runner,
    has_images,
    text_of,
)
from turnkeeper.runners import inspect, text
from turnkeeper.runners.base import traits_of
from turnkeeper.runtime.context import Placement
from turnkeeper.settings import Settings

# Said before a turn is sent, these mean that there is no Codex to send it to.
CODEX_UNAVAILABLE = (
    *("codex_not_found", "codex_died", "codex_unresponsive", "sandbox_unavailable"),
    *("codex_config_invalid", "not_logged_in"),
)


@dataclass(frozen=True)
class Choice:
    """A turn's runner and, for `action`, the calls that the message stands for."""

    runner: Runner
    routed: Routed | None = None


def action_runner(*, changes: bool) -> Runner:
    return Runner("action", has_tools=True, can_write=changes)


def describe_agent(settings: Settings, options: Options) -> Runner:
    """Return the session's agent as a runner."""
    runner = codex_runner(options)
    if options.agent == CODEX:
        return runner
    has = find_agent(settings, options.agent).abilities
    abilities = Abilities(
        takes_steers=has.steer_method is not None,
        resumes_thread=has.keeps_conversation,
        approvals="advisory" if has.advisory_approvals else "enforced",
        usage="complete" if has.metered else "partial",
    )
    return replace(runner, name=options.agent, abilities=abilities)


def require_codex(options: Options, feature: str, hint: str) -> None:
    """Refuse what only Codex can do, if the session has another agent."""
    if options.agent != CODEX:
        detail = f"{feature} needs Codex, and this session's agent is {options.agent}."
        raise TurnkeeperError.of("agent_unsupported", detail, hint=hint)


async def _codex_blocker(
    placement: Placement, session_id: str, workspace: Path, options: Options
) -> Problem | None:
    try:
        await placement.check(session_id, workspace, options)
    except TurnkeeperError as error:
        if error.code not in CODEX_UNAVAILABLE or options.agent != CODEX:
            raise
        return error.problem
    return None


async def check_session(placement: Placement, session_id: str, workspace: Path, options: Options) -> None:
    """Refuse a session that Codex cannot run, unless it is set up for another runner too."""
    blocker = await _codex_blocker(placement, session_id, workspace, options)
    if blocker and not (options.actions or options.text_fallback):
        raise TurnkeeperError(blocker)


def refuse_forbidden(settings: Settings, options: Options, message: str) -> None:
    """Raise if a granted action's file forbids what the message asks for."""
    if refusal := routing.find_forbidden(load_granted_actions(settings, options.actions), message):
        raise TurnkeeperError(refusal)


async def choose_runner(
    placement: Placement,
    settings: Settings,
    session_id: str,
    workspace: Path,
    options: Options,
    request: NewTurn,
    kind: TurnKind,
) -> Choice:
    """Pick who answers: what the message itself calls for, or else the agent, or else Codex's fallback."""
    _require_known(options, request, kind)
    if kind == "prompt" and (
        choice := _choose_by_message(load_granted_actions(settings, options.actions), request)
    ):
        return choice
    if options.agent != CODEX:
        await placement.check(session_id, workspace, options)
        return Choice(_require_able(describe_agent(settings, options), request))
    blocker = await _codex_blocker(placement, session_id, workspace, options)
    if request.runner == "text":
        text.require_ready(options)
        if blocker is None:
            raise _unavailable("`text` answers only while Codex is unavailable, and Codex is available.")
        return Choice(_require_able(_text_runner(blocker), request))
    if blocker is None:
        return Choice(_require_able(codex_runner(options), request))
    if runner := choose_fallback(options, request, kind, blocker):
        return Choice(runner)
    raise TurnkeeperError(blocker)


def _require_known(options: Options, request: NewTurn, kind: TurnKind) -> None:
    if kind != "prompt":
        require_codex(options, f"`{kind}`", "Ask for it in a prompt.")
    known = (options.agent, "action", "inspect", *(["text"] if options.agent == CODEX else []))
    if request.runner not in (None, *known):
        raise _unavailable(f"This session has no runner {request.runner!r}. It has {', '.join(known)}.")


def _text_runner(cause: Problem) -> Runner:
    return Runner("text", fallback=True, reason=f"{cause.code}: {cause.detail}")


def choose_fallback(options: Options, request: NewTurn, kind: TurnKind, cause: Problem) -> Runner | None:
    """Return the runner that may stand in for a Codex that never got the turn."""
    if kind != "prompt" or request.runner or cause.code not in CODEX_UNAVAILABLE:
        return None
    runner = _text_runner(cause)
    return None if _list_missing(runner, request) or text.blockers(options) else runner


def _choose_by_message(actions: list[Action], request: NewTurn) -> Choice | None:
    message = text_of(request.input)
    named = request.runner
    if refusal := routing.find_forbidden(actions, message):
        return _failing_turn(refusal)
    if named in (None, "inspect") and inspect.parse(message):
        return Choice(_require_able(Runner("inspect"), request))
    if named == "inspect":
        raise _unavailable(f"`inspect` answers only {inspect.USAGE}.")
    if named not in (None, "action"):
        return None
    if routed := routing.match_actions(actions, message):
        changes = any(find(actions, command.action).declared.changes for command in routed.commands)
        runner = action_runner(changes=changes)
        return (
            _failing_turn(routed.refusal)
            if routed.refusal
            else Choice(_require_able(runner, request), routed)
        )
    if named and not actions:
        raise _unavailable("The session was granted no actions.")
    meant = routing.filter_by_topic(actions, message) or (actions if named else [])
    return _failing_turn(routing.explain_unclear(meant, message)) if meant else None


def _failing_turn(refusal: Problem) -> Choice:
    """Choose a turn that fails with the refusal, so that the journal shows the attempt."""
    return Choice(action_runner(changes=False), Routed(refusal=refusal))


def _list_missing(runner: Runner, request: NewTurn) -> list[str]:
    lacks: list[str] = [capability for capability in request.requires if not getattr(runner, capability)]
    wanted = {
        "images": has_images(request.input),
        "output_schema": request.output_schema is not None,
        "new_thread": request.new_thread,
    }
    offered = traits_of(runner.name).features
    return lacks + [feature for feature, asked in wanted.items() if asked and feature not in offered]


def _require_able(runner: Runner, request: NewTurn) -> Runner:
    if lacks := _list_missing(runner, request):
        detail = f"The `{runner.name}` runner would answer this, and it lacks: {', '.join(lacks)}."
        raise TurnkeeperError(
            replace(_unavailable(detail).problem, context={"runner": runner.name, "lacks": lacks})
        )
    return runner


def _unavailable(detail: str) -> TurnkeeperError:
    return TurnkeeperError.of("runner_unavailable", detail)
