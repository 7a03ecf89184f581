"""Picks a turn's runner as the turn is accepted."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from turnkeeper.actions import routing
from turnkeeper.actions.library import Action, find, load_granted_actions
from turnkeeper.api.actions import Routed
from turnkeeper.api.errors import Problem, TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import ImagePart, NewTurn, Runner, TurnKind, codex_runner, parts_of, text_of
from turnkeeper.runners import inspect, text
from turnkeeper.runtime.context import Runtime
from turnkeeper.settings import Settings

# Said before a turn is sent, these mean that there is no Codex to send it to.
CODEX_UNAVAILABLE = (
    *("codex_not_found", "codex_died", "codex_unresponsive", "sandbox_unavailable"),
    *("codex_config_invalid", "not_logged_in"),
)


@dataclass(frozen=True)
class Choice:
    runner: Runner
    routed: Routed | None = None


def action_runner(*, changes: bool) -> Runner:
    return Runner("action", has_tools=True, can_write=changes)


def _codex_blocker(rt: Runtime, session_id: str, workspace: Path, options: Options) -> Problem | None:
    try:
        rt.placement.check(session_id, workspace, options)
    except TurnkeeperError as error:
        if error.code not in CODEX_UNAVAILABLE:
            raise
        return error.problem
    return None


def check_session(rt: Runtime, session_id: str, workspace: Path, options: Options) -> None:
    """A session needs Codex, unless it was set up to be answered by another runner too."""
    blocker = _codex_blocker(rt, session_id, workspace, options)
    if blocker and not (options.actions or options.text_fallback):
        raise TurnkeeperError(blocker)


def refuse_forbidden(settings: Settings, options: Options, message: str) -> None:
    if refusal := routing.find_forbidden(load_granted_actions(settings, options.actions), message):
        raise TurnkeeperError(refusal)


def choose(
    rt: Runtime, session_id: str, workspace: Path, options: Options, request: NewTurn, kind: TurnKind
) -> Choice:
    if kind == "prompt" and (
        choice := _by_message(load_granted_actions(rt.settings, options.actions), request)
    ):
        return choice
    blocker = _codex_blocker(rt, session_id, workspace, options)
    if request.runner == "text":
        text.require_ready(options)
        if blocker is None:
            raise _unfit("`text` answers only while Codex is unavailable, and Codex is available.")
        return Choice(_fit(_text_runner(blocker), request))
    if blocker is None:
        return Choice(_fit(codex_runner(options), request))
    if runner := fallback(options, request, kind, blocker):
        return Choice(runner)
    raise TurnkeeperError(blocker)


def _text_runner(cause: Problem) -> Runner:
    return Runner("text", fallback=True, reason=f"{cause.code}: {cause.detail}")


def fallback(options: Options, request: NewTurn, kind: TurnKind, cause: Problem) -> Runner | None:
    """The runner that may stand in for a Codex that never got the turn."""
    if kind != "prompt" or request.runner or cause.code not in CODEX_UNAVAILABLE:
        return None
    runner = _text_runner(cause)
    return None if _shortfall(runner, request) or text.blockers(options) else runner


def _by_message(actions: list[Action], request: NewTurn) -> Choice | None:
    message, named = text_of(request.input), request.runner
    if refusal := routing.find_forbidden(actions, message):
        return _refusing(refusal)
    if named in (None, "inspect") and inspect.parse(message):
        return Choice(_fit(Runner("inspect"), request))
    if named == "inspect":
        raise _unfit(f"`inspect` answers only {inspect.USAGE}.")
    if named not in (None, "action"):
        return None
    if routed := routing.match_actions(actions, message):
        changes = any(find(actions, command.action).declared.changes for command in routed.commands)
        runner = action_runner(changes=changes)
        return _refusing(routed.refusal) if routed.refusal else Choice(_fit(runner, request), routed)
    if named and not actions:
        raise _unfit("The session was granted no actions.")
    meant = routing.on_topic(actions, message) or (actions if named else [])
    return _refusing(routing.unclear(meant, message)) if meant else None


def _refusing(refusal: Problem) -> Choice:
    """A turn that fails, not an error to the caller alone, so that the journal shows the attempt."""
    return Choice(action_runner(changes=False), Routed(refusal=refusal))


def _shortfall(runner: Runner, request: NewTurn) -> list[str]:
    lacks: list[str] = [capability for capability in request.requires if not getattr(runner, capability)]
    if runner.name != "codex":
        only_codex = {
            "images": any(isinstance(part, ImagePart) for part in parts_of(request.input)),
            "output_schema": request.output_schema is not None,
            "new_thread": request.new_thread,
        }
        lacks += [feature for feature, asked in only_codex.items() if asked]
    return lacks


def _fit(runner: Runner, request: NewTurn) -> Runner:
    if lacks := _shortfall(runner, request):
        detail = f"The `{runner.name}` runner would answer this, and it lacks: {', '.join(lacks)}."
        raise TurnkeeperError(
            replace(_unfit(detail).problem, context={"runner": runner.name, "lacks": lacks})
        )
    return runner


def _unfit(detail: str) -> TurnkeeperError:
    return TurnkeeperError.of("runner_unavailable", detail)
