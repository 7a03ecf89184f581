"""Finds an agent by name: a built-in one, or one from `[agents.NAME]`."""

from msgspec.structs import asdict, replace

from turnkeeper.agents import claude, gemini
from turnkeeper.agents.base import Agent
from turnkeeper.api.agents import AgentSettings
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import CODEX
from turnkeeper.settings import Settings

_BUILT_IN: dict[str, tuple[type[Agent], AgentSettings]] = {
    "claude": (claude.Claude, claude.DEFAULTS),
    "gemini": (gemini.Gemini, gemini.DEFAULTS),
}


def list_agents(settings: Settings) -> list[str]:
    """List the names of the agents other than Codex, installed or not."""
    return list(dict.fromkeys((*_BUILT_IN, *settings.agents)))


def find_agent(settings: Settings, name: str) -> Agent:
    given = settings.agents.get(name, AgentSettings())
    if name in _BUILT_IN:
        kind, defaults = _BUILT_IN[name]
        changes = {key: value for key, value in asdict(given).items() if value}
        return kind(name, replace(defaults, **changes | {"env": defaults.env | given.env}))
    if name not in settings.agents:
        names = ", ".join((CODEX, *list_agents(settings)))
        raise TurnkeeperError.of("agent_unknown", f"There is no agent {name!r}. This server has {names}.")
    if not given.command:
        raise TurnkeeperError.of("settings_invalid", f"[agents.{name}] has no `command`.")
    return Agent(name, given)
