from typing import Any, get_args

import click
from msgspec.structs import asdict

from turnkeeper.api.auth import Period
from turnkeeper.api.triggers import Trigger
from turnkeeper.cli.flags import drop_unset, read_prompt
from turnkeeper.cli.output import json_option, note, report
from turnkeeper.cli.render.triggers import format_details, format_status, format_triggers
from turnkeeper.cli.task_flags import parse_task_flags, task_flags
from turnkeeper.cli.task_requests import submit
from turnkeeper.client import Client

_FIELDS = ("cron", "timezone", "label", "budget", "period", "max_failures")
_ISSUE_PROMPT = "Resolve this issue."

_budget_option = click.option(
    "--budget", type=click.IntRange(min=1), metavar="TOKENS", help="For all its runs; at first 500,000,000."
)


@click.group("trigger")
def command() -> None:
    """Start tasks on a schedule, or for labelled issues."""


@command.command("add")
@click.argument("name")
@click.argument("prompt", required=False)
@click.option("--cron", metavar="EXPR", help="When to run, such as '0 3 * * MON-FRI' or @daily.")
@click.option(
    "--timezone", metavar="ZONE", help="Of --cron, such as Europe/Paris; by default, this machine's."
)
@click.option("--label", help="Instead: a task and a pull request for each open issue that has this label.")
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 1000), metavar="N", help="Work on N issues at a time; 4."
)
@_budget_option
@click.option("--period", type=click.Choice(get_args(Period)), help="Renew the budget so often, in UTC.")
@click.option("--max-failures", type=click.IntRange(1, 100), metavar="N", help="Pause after N in a row; 3.")
@task_flags
@json_option
def add(name: str, prompt: str | None, jobs: int | None, as_json: bool, **flags: Any) -> None:
    """Add a trigger. Its tasks take the flags of `task run`; `-` reads PROMPT from standard input.

    It refuses a task that could not start now. `task ls --batch NAME` lists its tasks, which are named
    as in nightly-20270104-0300-9f2c or, for issue 12, fix-12-07ab.

    EXPR has a crontab's five fields, with optional seconds before them, or is @hourly, @daily, @weekly,
    @monthly or @yearly. L is a month's last day, and MON#2 its second Monday.
    """
    fields = drop_unset({flag: flags.pop(flag) for flag in _FIELDS})
    if ("cron" in fields) == ("label" in fields):
        raise click.UsageError("Give either --cron or --label.")
    if "cron" in fields and prompt is None:
        raise click.UsageError("A schedule needs a PROMPT.")
    if "cron" in fields and "timezone" not in fields:
        fields["timezone"] = _find_local_zone()
    task = {
        "input": read_prompt(_ISSUE_PROMPT if prompt is None else prompt),
        "jobs": jobs,
        **parse_task_flags(flags),
    }
    if "repository" not in task:
        task.setdefault("workspace", ".")
    client = Client()
    trigger = submit([task], lambda tasks: client.create_trigger(name, tasks[0], **fields), by_branch=True)
    _report_status(trigger, as_json=as_json)


def _find_local_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        return get_localzone_name() or "UTC"
    except LookupError as error:
        raise click.UsageError("This machine's time zone has no name. Give one with --timezone.") from error


@command.command("ls")
@json_option
def ls(as_json: bool) -> None:
    """List the triggers, with their next time, last run and use of the budget."""
    page = Client().triggers()
    report(page, format_triggers(page.items) if page.items else "There are no triggers.", as_json=as_json)


@command.command("show")
@click.argument("trigger")
@click.option("-n", "--limit", type=click.IntRange(1, 1000), default=20, help="At most so many runs; 20.")
@json_option
def show(trigger: str, limit: int, as_json: bool) -> None:
    """Show a trigger and its latest runs."""
    client = Client()
    found = client.trigger(trigger)
    runs = client.trigger_runs(found.id, limit=limit).items
    report({**asdict(found), "runs": runs}, format_details(found, runs), as_json=as_json)


@command.command("run")
@click.argument("trigger")
@click.option("--issue", type=click.IntRange(min=1), metavar="NUMBER", help="For a label trigger.")
@json_option
def run(trigger: str, issue: int | None, as_json: bool) -> None:
    """Start a run now, also of a paused trigger, and print its task's name."""
    task = Client().run_trigger(trigger, issue=issue)
    report(task, task.name, as_json=as_json)
    if not as_json:
        note(f"To follow it: turnkeeper task wait {task.name}")


@command.command("pause")
@click.argument("trigger")
@json_option
def pause(trigger: str, as_json: bool) -> None:
    """Start no more runs. Tasks that have begun go on."""
    _report_status(Client().pause_trigger(trigger), as_json=as_json)


@command.command("resume")
@click.argument("trigger")
@_budget_option
@json_option
def resume(trigger: str, budget: int | None, as_json: bool) -> None:
    """Go on from the next due time, with the failures forgotten. A budget that is spent is renewed."""
    _report_status(Client().resume_trigger(trigger, budget=budget), as_json=as_json)


@command.command("rm")
@click.argument("triggers", nargs=-1, required=True, metavar="TRIGGER...")
@json_option
def rm(triggers: tuple[str, ...], as_json: bool) -> None:
    """Delete triggers and their history. Their tasks stay."""
    client = Client()
    found = {trigger.id: trigger.name for trigger in map(client.trigger, triggers)}
    for id in found:
        client.remove_trigger(id)
    report({"removed": list(found)}, f"Removed {', '.join(found.values())}.", as_json=as_json)


def _report_status(trigger: Trigger, *, as_json: bool) -> None:
    report(trigger, format_status(trigger), as_json=as_json)
