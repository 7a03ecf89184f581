"""Counts a trigger's tokens, and grants them to its tasks when they go back to work."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
from sqlalchemy import Connection, case, func, select, update

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.tasks import UNFINISHED
from turnkeeper.api.triggers import NewTrigger
from turnkeeper.store.trigger_tables import trigger_runs as runs
from turnkeeper.store.trigger_tables import triggers


class Budgeted(msgspec.Struct, kw_only=True):
    """The part of a trigger's record that its budget follows from."""

    # Its task is redacted, and without its images. The vault has that whole.
    request: NewTrigger
    # Tokens that were granted before this time no longer count.
    renewed_at: float

    @property
    def counted_from(self) -> float:
        if self.request.period is None:
            return self.renewed_at
        midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        start = midnight if self.request.period == "day" else midnight.replace(day=1)
        return max(self.renewed_at, start.timestamp())


@dataclass(frozen=True)
class Budget:
    total: int
    used: int
    # What unfinished tasks may still use.
    reserved: int

    @property
    def is_spent(self) -> bool:
        return self.used >= self.total

    @property
    def free(self) -> int:
        return self.total - self.used - self.reserved

    def has_room_for(self, tokens: int) -> bool:
        """Tell whether work may begin. With little left, it waits for the tasks that hold the rest."""
        return self.free >= (tokens if self.reserved else 1)


def read_budget(connection: Connection, trigger_id: str, trigger: Budgeted) -> Budget:
    is_holding = runs.c.status.in_(UNFINISHED) & (runs.c.allowance > runs.c.tokens)
    totals = select(
        func.sum(runs.c.tokens - runs.c.earlier_tokens),
        func.sum(case((is_holding, runs.c.allowance - runs.c.tokens), else_=0)),
    ).where(runs.c.trigger_id == trigger_id, runs.c.granted_at >= trigger.counted_from)
    used, reserved = connection.execute(totals).one()
    return Budget(trigger.request.budget, int(used or 0), int(reserved or 0))


def grant_tokens(connection: Connection, task_id: str, wanted: int, *, within_budget: bool) -> int:
    """Reserve tokens for a task's further work, and return how many. Raises `token_budget_exceeded`."""
    trigger_id = select(runs.c.trigger_id).where(runs.c.task_id == task_id).scalar_subquery()
    locked = select(triggers.c.id, triggers.c.record).where(triggers.c.id == trigger_id).with_for_update()
    row = connection.execute(locked).first()
    if row is None:
        # The trigger has been removed.
        return wanted
    trigger = msgspec.json.decode(row.record, type=Budgeted)
    granted = wanted
    if within_budget:
        budget = read_budget(connection, row.id, trigger)
        if not budget.has_room_for(wanted):
            raise refuse_for_budget(trigger.request.name)
        granted = min(wanted, budget.free)
    is_earlier = runs.c.granted_at < trigger.counted_from
    grant = update(runs).values(
        allowance=runs.c.tokens + granted,
        earlier_tokens=case((is_earlier, runs.c.tokens), else_=runs.c.earlier_tokens),
        granted_at=time.time(),
    )
    connection.execute(grant.where(runs.c.task_id == task_id))
    return granted


def refuse_for_budget(name: str) -> TurnkeeperError:
    return TurnkeeperError.of(
        "token_budget_exceeded",
        f"The budget of the trigger {name} is spent, or held by its unfinished tasks.",
        hint=f"Renew it with `turnkeeper trigger resume {name} --budget TOKENS`.",
    )
