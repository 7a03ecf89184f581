"""A plan's usage windows, in words."""

import time
from datetime import datetime

from turnkeeper.api.plans import PlanUsage, UsageWindow
from turnkeeper.formatting import format_duration


def format_time_left(timestamp: str) -> str:
    return format_duration(max(datetime.fromisoformat(timestamp).timestamp() - time.time(), 0))


def describe_plan(plan: PlanUsage) -> str:
    """Return one line, such as `plus plan: 5 h window 40% used, resets in 3 h (as of 2 min ago)`."""
    age = max(time.time() - datetime.fromisoformat(plan.reported_at).timestamp(), 0)
    windows = "; ".join(map(_describe_window, plan.windows))
    return f"{plan.plan or 'ChatGPT'} plan: {windows} (as of {format_duration(age)} ago)"


def _describe_window(window: UsageWindow) -> str:
    length = f"{format_duration(window.minutes * 60)} " if window.minutes else ""
    reset = f", resets in {format_time_left(window.resets_at)}" if window.resets_at else ""
    return f"{length}window {window.used_percent:g}% used{reset}"
