"""What a run settles when its agent is not Codex: the agent's provider, and the scenarios that it can run."""

import os
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from turnkeeper.agents.base import Agent
from turnkeeper.agents.definitions import find_agent
from turnkeeper.agents.program import find_program, read_version
from turnkeeper.agents.providers import find_provider
from turnkeeper.api.agents import AgentSettings
from turnkeeper.evals.model.provider import Provider
from turnkeeper.evals.scenario import Scenario, Script
from turnkeeper.evals.scoring.ledger import PATCH, SHELL
from turnkeeper.sessions.validation import invalid
from turnkeeper.settings import Settings


def choose_agent(
    settings: Settings, name: str, environ: Mapping[str, str], base_url: str | None, key_variable: str | None
) -> tuple[Agent, str]:
    """Return the agent, with the run's own URL and key if it has them, and its version."""
    agent = find_agent(settings, name)
    given = agent.settings
    if given.api is None:
        raise invalid(
            f"[agents.{name}] has no `api`, so an evaluation could not pin or count its model calls."
        )
    if base_url and not key_variable:
        raise invalid(
            f"With --base-url, {agent.title} needs --key-env too, so that its usual key stays home."
        )
    changed = replace(given, base_url=base_url or given.base_url, key_env=key_variable or given.key_env)
    version = read_version(find_program(agent, environ.get("PATH", os.defpath)))
    return type(agent)(name, changed), version


def choose_provider(agent: Agent, environ: Mapping[str, str]) -> Provider:
    found = find_provider(agent, environ)
    assert found
    return Provider.at(found.url, found.key, found.headers)


def point_at_proxy(agent: Agent, url: str, token_variable: str) -> dict[str, AgentSettings]:
    """Return the settings under which the agent calls the run's proxy, with a trial's token as its key."""
    # Claude Code would keep most tools out of its requests, where the proxy could not filter them.
    env = {**agent.settings.env, "ENABLE_TOOL_SEARCH": "false"}
    return {agent.name: replace(agent.settings, base_url=url, key_env=token_variable, env=env)}


def explain_unfit(agent: Agent, scenario: Scenario, script: Script | None) -> str | None:
    """Return why only Codex can run a scenario or its script, or None."""
    needs = ", ".join(dict.fromkeys(_list_codex_needs(scenario, script)))
    return f"{agent.title} cannot run this, which needs Codex for: {needs}." if needs else None


def _list_codex_needs(scenario: Scenario, script: Script | None) -> Iterator[str]:
    yield from (f"the tools `{group}`" for group in scenario.tool_groups if group not in ("shell", "patch"))
    for key in ("steers", "approvals", "codex", "user_settings"):
        if getattr(scenario, key):
            yield f"`{key}`"
    if scenario.expect.recorded:
        yield "a recorded session"
    for check in scenario.expect.calls:
        if check.tool.startswith("codex.") and check.tool not in (SHELL, PATCH) and check.least:
            yield f"calls of {check.tool}"
    for step in script.steps if script else ():
        if step.shell is not None and step.arguments:
            yield "a script with `arguments` for the shell"
        for action in ("type", "patch", "spawn", "wait", "cancel", "items"):
            if getattr(step, action) is not None:
                yield f"a script with `{action}`"
