"""The limits on model tokens: a turn's, a session's, and that of the token which owns the session."""

from turnkeeper.api.errors import Problem, problem
from turnkeeper.api.sessions import Usage
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.store import quotas


async def check_owner_quota(rt: Storage, owner: str | None) -> Problem | None:
    if owner is None:
        return None
    return await rt.database.read(lambda connection: quotas.check_quota(connection, owner))


def _over_budget(scope: str, usage: Usage, budget: int | None) -> Problem | None:
    if budget is None or usage.total_tokens < budget:
        return None
    detail = f"The {scope} has used {usage.total_tokens:,} of its {budget:,} tokens."
    return problem("token_budget_exceeded", detail, limit=f"{scope}_token_budget", budget=budget)


class TokenBudget:
    """It asks the database once, and then only after the model has been called."""

    def __init__(self, writer: SessionWriter, turn_budget: int | None = None) -> None:
        self._writer, self._turn_budget = writer, turn_budget
        self._asked_at: int | None = None
        self._overdraft: Problem | None = None

    async def spent(self) -> Problem | None:
        writer, state = self._writer, self._writer.state
        if self._asked_at != state.usage.total_tokens:
            self._overdraft = await check_owner_quota(writer.rt, writer.session.owner)
            self._asked_at = state.usage.total_tokens
        return (
            (state.turn and _over_budget("turn", state.turn.usage, self._turn_budget))
            or _over_budget("session", state.usage, writer.options.token_budget)
            or self._overdraft
        )
