"""Holds a session to its owner's limit on model tokens, which other sessions draw on too."""

from turnkeeper.protocol.errors import Problem
from turnkeeper.protocol.state import Outcome, State
from turnkeeper.sessions.runtime import Storage
from turnkeeper.store import quotas


async def overdraft(rt: Storage, owner: str | None) -> Problem | None:
    if owner is None:
        return None
    return await rt.database.read(lambda connection: quotas.overdraft(connection, owner))


class Allowance:
    """For one turn. It asks the database once, and then only after the model has been called."""

    def __init__(self, rt: Storage, owner: str | None) -> None:
        self._rt, self._owner = rt, owner
        self._asked_at: int | None = None
        self._overdraft: Problem | None = None

    async def spent(self, state: State) -> Outcome | None:
        if self._asked_at != state.usage.total_tokens:
            self._overdraft = await overdraft(self._rt, self._owner)
            self._asked_at = state.usage.total_tokens
        return Outcome("timed_out", self._overdraft) if self._overdraft else None
