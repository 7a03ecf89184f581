"""What Codex reports of a ChatGPT plan's usage windows, and what that makes of a refusal."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from turnkeeper.api.errors import Problem
from turnkeeper.api.events import format_timestamp
from turnkeeper.api.plans import PlanUsage, UsageWindow
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import RunningTurn

# The limit that every model counts against. Some models have another beside it.
_PLAN_LIMIT = "codex"
_YEAR_9000 = 2.2e11
_HINT = "Go on after `resets_at`. With `--on-limit wait` (`on_limit: wait`) a turn does that by itself."


class _Window(Struct, rename="camel"):
    used_percent: float
    window_duration_mins: int | None = None
    resets_at: Annotated[float, Meta(ge=0, le=_YEAR_9000)] | None = None

    def to_api(self) -> UsageWindow:
        resets_at = format_timestamp(self.resets_at) if self.resets_at else None
        return UsageWindow(self.used_percent, self.window_duration_mins, resets_at)


class _Limits(Struct, rename="camel"):
    limit_id: str | None = None
    plan_type: str | None = None
    primary: _Window | None = None
    secondary: _Window | None = None


class LimitsUpdated(Struct, rename="camel"):
    rate_limits: _Limits


def _find_reset(windows: list[UsageWindow]) -> str | None:
    """Return when the last of the full windows resets."""
    full = (window.resets_at for window in windows if window.used_percent >= 100)
    return max(filter(None, full), default=None)


def on_limits_updated(r: Reduction, updated: LimitsUpdated) -> None:
    """Note the windows. Codex reports them after each model call, and just before a refusal."""
    state = r.state
    limits = updated.rate_limits
    windows = [window.to_api() for window in (limits.primary, limits.secondary) if window]
    if state.turn:
        state.turn.full_until = _find_reset(windows)
    if state.login and windows and limits.limit_id in (None, _PLAN_LIMIT):
        state.plan = PlanUsage(
            login=state.login, plan=limits.plan_type, windows=windows, reported_at=format_timestamp(r.now)
        )


def add_reset_time(r: Reduction, turn: RunningTurn, fault: Problem) -> Problem:
    """Make a spent quota retryable if a full window explains it. Codex's error has the time only in words."""
    resets_at = turn.full_until
    if fault.code != "provider_quota_exceeded" or resets_at is None:
        return fault
    # A full window alone stops nobody, since credits may pay for more.
    if (plan := r.state.plan) and _find_reset(plan.windows) == resets_at:
        r.state.plan = replace(plan, limited_until=resets_at)
    return replace(fault, retryable=True, hint=_HINT, context={"resets_at": resets_at})
