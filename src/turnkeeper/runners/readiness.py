"""Says of each runner whether it is ready, from the checks that `doctor` makes."""

from pathlib import Path

from msgspec.structs import replace

from turnkeeper.actions.environment import read_variables, require_configured
from turnkeeper.actions.library import list_declared_files, load_granted_actions
from turnkeeper.agents.launch import plan_agent_launch
from turnkeeper.api.admin import Check, Diagnosis, Readiness, RunnerReadiness
from turnkeeper.api.errors import Problem, TurnkeeperError, problem
from turnkeeper.api.options import CODEX, Options
from turnkeeper.api.sessions import Runner, codex_runner
from turnkeeper.doctor.examination import diagnose
from turnkeeper.runners import text
from turnkeeper.runners.choice import action_runner
from turnkeeper.settings import Settings

# The error for a check that found a problem, and for one that could not tell.
_CODES: dict[Check, tuple[str, str]] = {
    "codex": ("codex_not_found", "codex_failed"),
    "config": ("codex_config_invalid", "codex_config_invalid"),
    "login": ("not_logged_in", "not_logged_in"),
    "handshake": ("codex_config_invalid", "codex_failed"),
    "sandbox": ("sandbox_unavailable", "sandbox_unavailable"),
    "deny_rule": ("sandbox_unavailable", "sandbox_unavailable"),
    "workspace": ("workspace_invalid", "workspace_invalid"),
    "disk": ("store_full", "store_unavailable"),
}
_OF_SANDBOX = ("sandbox", "deny_rule")
_OF_EVERY_RUNNER: tuple[Check, ...] = ("workspace", "disk")


def server_readiness(settings: Settings) -> Readiness:
    """As a session with every action, and with `text_fallback`, would find them. It blocks."""
    return readiness(settings, None, Options(actions=list_declared_files(settings), text_fallback=True))


def readiness(settings: Settings, workspace: Path | None, options: Options) -> Readiness:
    sandboxed = options.permissions != "full-access"
    checks = [check for check in _CODES if sandboxed or check not in _OF_SANDBOX]
    failed = _failed_checks(diagnose(settings, workspace, options, only=checks))
    shared = [failed[check] for check in _OF_EVERY_RUNNER if check in failed]
    if options.agent != CODEX:
        in_sandbox = [failed["sandbox"]] if "sandbox" in failed else []
        agent = _judged_agent(settings, workspace or settings.homes, options, in_sandbox + shared)
        return Readiness(
            [agent, _judged_actions(settings, options, shared), _judged(Runner("inspect"), shared)]
        )
    return Readiness(
        [
            _judged(codex_runner(options), list(failed.values())),
            _judged_actions(settings, options, shared),
            _judged(Runner("inspect"), shared),
            _judged(Runner("text"), text.blockers(options) + shared),
        ]
    )


def _failed_checks(diagnosis: Diagnosis) -> dict[Check, Problem]:
    failed = {
        finding.check: problem(
            _CODES[finding.check][finding.state == "unknown"],
            finding.summary,
            hint=finding.fix,
            check=finding.check,
        )
        for finding in diagnosis.findings
        if finding.state in ("problem", "unknown")
    }
    # A check that another's failure kept from running is no blocker of its own.
    not_run = {seen.check for seen in diagnosis.evidence if seen.fault == "not_run"}
    return {check: blocker for check, blocker in failed.items() if check not in not_run} or failed


def _judged_agent(
    settings: Settings, workspace: Path, options: Options, shared: list[Problem]
) -> RunnerReadiness:
    runner = replace(codex_runner(options), name=options.agent)
    try:
        plan_agent_launch(settings, "readiness", workspace, options)
    except TurnkeeperError as error:
        return _judged(runner, [error.problem, *shared])
    return _judged(runner, shared)


def _judged_actions(settings: Settings, options: Options, shared: list[Problem]) -> RunnerReadiness:
    """No service is called: even a read would be a request that no journal holds."""
    blockers, changes = [], False
    if not options.actions:
        detail = f"No action is granted, or none is declared in {settings.actions}."
        blockers.append(problem("action_not_found", detail))
    for grant in options.actions:
        try:
            actions = load_granted_actions(settings, [grant])
            changes |= any(action.declared.changes for action in actions)
            require_configured(
                actions[0].service, read_variables(settings, actions[0].service, options.shell)
            )
        except TurnkeeperError as error:
            if error.problem not in blockers:
                blockers.append(error.problem)
    return _judged(action_runner(changes=changes), blockers + shared)


def _judged(runner: Runner, blockers: list[Problem]) -> RunnerReadiness:
    return RunnerReadiness(
        name=runner.name,
        state="blocked" if blockers else "ready",
        keeps_thread=runner.keeps_thread,
        has_tools=runner.has_tools,
        can_write=runner.can_write,
        blockers=blockers,
    )
