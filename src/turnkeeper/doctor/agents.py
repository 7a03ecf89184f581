"""Checks each agent other than Codex as a turn would, without starting it."""

from collections.abc import Mapping

from msgspec import Struct

from turnkeeper.agents.definitions import find_agent, list_agents
from turnkeeper.agents.program import find_program
from turnkeeper.agents.providers import find_provider
from turnkeeper.api.errors import Problem, TurnkeeperError
from turnkeeper.settings import Settings


class AgentFacts(Struct):
    name: str
    # Whether the settings name it, so that the user means to run it.
    configured: bool
    program: str | None = None
    # What a turn would be refused with.
    problem: Problem | None = None


def check_agents(settings: Settings, shell: Mapping[str, str], search_path: str) -> list[AgentFacts]:
    found = [AgentFacts(name, configured=name in settings.agents) for name in list_agents(settings)]
    for facts in found:
        try:
            agent = find_agent(settings, facts.name)
            facts.program = str(find_program(agent, search_path))
            find_provider(agent, shell)
        except TurnkeeperError as error:
            facts.problem = error.problem
    return found
