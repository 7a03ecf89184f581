"""Deals a task's agents out to its candidates."""

from msgspec.structs import replace

from turnkeeper.api.options import CODEX, Options
from turnkeeper.api.tasks import NewTask


def count_candidates(request: NewTask) -> int:
    return max(request.best_of, len(request.agents))


def name_agent(request: NewTask, number: int) -> str:
    """Return the agent of a candidate. The first has the number 1."""
    if request.agents:
        return request.agents[(number - 1) % len(request.agents)]
    return str(request.options.get("agent", CODEX))


def fit_options(options: Options, agent: str) -> Options:
    """Return a task's options for one of its agents. What names a model fits only the first of them."""
    if agent == options.agent:
        return options
    return replace(options, agent=agent, model=None, effort=None, profile=None)
