"""Triggers, as a person reads them."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from turnkeeper.api.sessions import text_of
from turnkeeper.api.triggers import Trigger, TriggerRun
from turnkeeper.cli.output import format_table, shorten_to_line


def format_triggers(triggers: Sequence[Trigger]) -> str:
    rows = [
        [
            trigger.name,
            trigger.status,
            _describe_cause(trigger),
            _format_time(trigger, trigger.next_run_at),
            trigger.last_run.status if trigger.last_run else "",
            f"{trigger.used_tokens / trigger.budget:.0%}",
            shorten_to_line(trigger.reason or "", 70),
        ]
        for trigger in triggers
    ]
    return format_table(["TRIGGER", "STATUS", "WHEN", "NEXT", "LAST RUN", "BUDGET USED", "REASON"], rows)


def format_status(trigger: Trigger) -> str:
    sentences = [f"{trigger.name}: {trigger.status}.", trigger.reason]
    if trigger.next_run_at:
        sentences.append(f"Its next run is at {_format_time(trigger, trigger.next_run_at)}.")
    elif trigger.status == "active":
        sentences.append(f"It takes the open issues with the label {trigger.label!r}.")
    if trigger.status == "active":
        sentences.append(f"It pauses at {_describe_budget(trigger)}.")
    return " ".join(filter(None, sentences))


def format_details(trigger: Trigger, runs: Sequence[TriggerRun]) -> str:
    task = trigger.task
    lines = [
        format_status(trigger),
        "",
        f"Id:        {trigger.id}",
        f"When:      {_describe_cause(trigger)}",
        f"Asks:      {shorten_to_line(text_of(task.input), 100)}",
        f"In:        {task.repository or task.workspace}, from {task.ref or 'its default branch'}",
        f"Check:     {task.check or 'that of the project, if it has one'}",
        f"Used:      {trigger.used_tokens:,} of {_describe_budget(trigger)}",
        f"Failures:  {trigger.failures} in a row; {trigger.max_failures} pause it",
        "",
        _format_runs(trigger, runs) if runs else "It has not run yet.",
    ]
    return "\n".join(lines)


def _format_runs(trigger: Trigger, runs: Sequence[TriggerRun]) -> str:
    rows = [
        [
            _format_time(trigger, run.time),
            f"issue {run.issue}" if run.issue else run.cause,
            run.task_name or "",
            run.status,
            f"{run.tokens:,}",
            shorten_to_line(run.reason or "", 160),
        ]
        for run in runs
    ]
    return format_table(["TIME", "FOR", "TASK", "STATUS", "TOKENS", "REASON"], rows)


def _describe_budget(trigger: Trigger) -> str:
    return f"{trigger.budget:,} tokens" + (f" a {trigger.period}" if trigger.period else "")


def _describe_cause(trigger: Trigger) -> str:
    return f"{trigger.cron} ({trigger.timezone})" if trigger.cron else f"label {trigger.label}"


def _format_time(trigger: Trigger, time: str | None) -> str:
    zone = ZoneInfo(trigger.timezone) if trigger.timezone else None
    return f"{datetime.fromisoformat(time).astimezone(zone):%a %Y-%m-%d %H:%M %Z}" if time else ""
