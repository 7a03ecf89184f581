"""The limits on model tokens: a turn's, a session's, and that of the token which owns the session."""

from turnkeeper.api.errors import Problem, problem
from turnkeeper.api.sessions import Usage
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.store import quotas
from turnkeeper.store.database import Database


async def check_owner_quota(database: Database, owner: str | None) -> Problem | None:
    """Return the error for an owner whose quota is used up, or None."""
    if owner is None:
        return None
    return await database.read(lambda connection: quotas.check_quota(connection, owner))


def _over_budget(scope: str, usage: Usage, budget: int | None) -> Problem | None:
    if budget is None or usage.total_tokens < budget:
        return None
    detail = f"The {scope} has used {usage.total_tokens:,} of its {budget:,} tokens."
    return problem("token_budget_exceeded", detail, limit=f"{scope}_token_budget", budget=budget)


class TokenBudget:
    """Tells when a session may call the model no more."""

    def __init__(self, writer: SessionWriter, database: Database) -> None:
        self._writer = writer
        self._database = database
        # The owner's quota is read once a turn, and then only after the model has been called.
        self._checked_at: tuple[str | None, int] | None = None
        self._over_quota: Problem | None = None

    async def check(self, turn_budget: int | None = None) -> Problem | None:
        """Return the error for the first limit that has been reached, or None."""
        writer = self._writer
        state = writer.state
        position = (state.turn.id if state.turn else None, state.usage.total_tokens)
        if self._checked_at != position:
            self._over_quota = await check_owner_quota(self._database, writer.session.owner)
            self._checked_at = position
        return (
            (state.turn and _over_budget("turn", state.turn.usage, turn_budget))
            or _over_budget("session", state.usage, writer.options.token_budget)
            or self._over_quota
        )

    async def count_left(self, turn_budget: int | None) -> int | None:
        """Return the tokens that the running turn may still spend; None with no limit."""
        writer = self._writer
        budgets = ((turn_budget, writer.turn.usage), (writer.options.token_budget, writer.state.usage))
        left: list[int | None] = [budget - usage.total_tokens for budget, usage in budgets if budget]
        if owner := writer.session.owner:
            left.append(await self._database.read(lambda connection: quotas.count_left(connection, owner)))
        return min((tokens for tokens in left if tokens is not None), default=None)
