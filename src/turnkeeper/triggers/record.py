"""All that is stored of a trigger, and what follows from it. It has no I/O.

Only a person's pause is stored. A spent budget and a row of failures are worked out from the runs, so
nothing has to notice them in time.
"""

from dataclasses import dataclass
from typing import Literal

from turnkeeper.api.events import format_timestamp
from turnkeeper.api.triggers import Trigger, TriggerRun
from turnkeeper.formatting import pluralize
from turnkeeper.store.trigger_budgets import Budget, Budgeted
from turnkeeper.triggers.schedule import find_next_time


class TriggerRecord(Budgeted, kw_only=True):
    id: str
    owner: str | None
    # The `Idempotency-Key` that it came with, and a digest of that request.
    key: tuple[str, str] | None = None
    # When the scheduler next runs or polls it.
    due_at: float
    # Why the scheduler's last try failed, and when such tries began.
    fault: str | None = None
    faulty_since: float | None = None
    # The fault will not pass by itself, as with a refused token.
    is_stuck: bool = False
    paused_because: str | None = None
    # Runs that began before this time no longer count as failures.
    resumed_at: float
    created_at: float
    version: Literal[1] = 1

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def timezone(self) -> str:
        return self.request.timezone or "UTC"

    def find_next_time(self, now: float) -> float:
        """Return when its schedule is next due; without one, `now`."""
        return find_next_time(self.request.cron, self.timezone, now) if self.request.cron else now

    def clear_fault(self) -> None:
        self.fault = None
        self.faulty_since = None
        self.is_stuck = False


@dataclass(frozen=True)
class TriggerState:
    """A trigger, with the totals of its runs."""

    record: TriggerRecord
    budget: Budget
    failures: int
    unfinished: list[TriggerRun]
    last_run: TriggerRun | None

    @property
    def paused_because(self) -> str | None:
        request = self.record.request
        if self.record.paused_because:
            return self.record.paused_because
        if self.budget.is_spent:
            period = f" for this {request.period}" if request.period else ""
            return f"Its budget of {pluralize(request.budget, 'token')}{period} is spent."
        if self.failures >= request.max_failures:
            return f"{pluralize(self.failures, 'run')} failed in a row."
        return None

    @property
    def needs_person(self) -> bool:
        """Whether it has stopped working, though nobody paused it."""
        return not self.record.paused_because and (self.record.is_stuck or self.paused_because is not None)

    def to_api(self) -> Trigger:
        record = self.record
        request = record.request
        paused_because = self.paused_because
        return Trigger(
            id=record.id,
            name=record.name,
            owner=record.owner,
            status="paused" if paused_because else "active",
            reason=paused_because or record.fault,
            cron=request.cron,
            timezone=record.timezone if request.cron else None,
            label=request.label,
            task=request.task,
            next_run_at=format_timestamp(record.due_at) if request.cron and not paused_because else None,
            last_run=self.last_run,
            budget=request.budget,
            period=request.period,
            used_tokens=self.budget.used,
            failures=self.failures,
            max_failures=request.max_failures,
            created_at=format_timestamp(record.created_at),
        )
