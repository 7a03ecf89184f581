from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

import click

from turnkeeper.api.errors import Problem
from turnkeeper.api.sessions import Page
from turnkeeper.api.tasks import MAX_BATCH, Landing, Task, TaskStatus
from turnkeeper.cli.ephemeral import Work, ephemeral_option
from turnkeeper.cli.flags import drop_unset, read_prompt
from turnkeeper.cli.names import find_name
from turnkeeper.cli.output import json_option, note, print_json, print_problem, report
from turnkeeper.cli.render.tasks import format_details, format_result, format_tasks, list_progress
from turnkeeper.cli.task_flags import (
    attempts_option,
    check_option,
    parse_task_flags,
    pull_request_flags,
    task_flags,
)
from turnkeeper.cli.task_requests import create_task
from turnkeeper.client import Client, TurnkeeperError

_PROGRESS_SECONDS = 1

_detach_option = click.option("-d", "--detach", is_flag=True, help="Print the task's name, and do not wait.")
_format_option = click.option(
    "--format", type=click.Choice(["text", "markdown", "junit"]), default="text", help="By default, text."
)


@click.group("task")
def command() -> None:
    """Hand over work with a test of done, and get a checked commit."""


@command.command("run")
@click.argument("prompt", required=False)
@click.option(
    "-f", "--file", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A TOML file of tasks."
)
@click.option("-j", "--jobs", type=click.IntRange(1, 1000), metavar="N", help="Run N of them at a time; 4.")
@click.option("-s", "--name", help="The task's name, for its branch turnkeeper/NAME; or the batch's.")
@task_flags
@click.option("--idempotency-key", "key", help="Running this again gives the same task.")
@_detach_option
@_format_option
@json_option
@ephemeral_option
def run(
    work: Work,
    prompt: str | None,
    file: Path | None,
    jobs: int | None,
    name: str | None,
    key: str | None,
    detach: bool,
    format: str,
    as_json: bool,
    **flags: Any,
) -> int:
    """Have an agent work until the check passes; `-` reads PROMPT from standard input.

    It exits with 0 only if each task ends as `passed` or `unchecked`. Ctrl-C leaves them running,
    unless they are --ephemeral.
    """
    fields = drop_unset({"name": name, "key": key}) | parse_task_flags(flags)
    if (prompt is None) == (file is None):
        raise click.UsageError("Give either PROMPT or -f FILE.")
    if detach and format != "text":
        raise click.UsageError("--format reports on tasks that have ended, so it contradicts --detach.")
    client = Client()
    work.report_tasks = lambda tasks: report(
        Page(tasks) if file else tasks[0], _render(tasks, format, details=not file), as_json=as_json
    )
    if file:
        from turnkeeper.cli.batches import run_batch

        return run_batch(client, work, file, fields, jobs, detach=detach, format=format, as_json=as_json)
    if jobs:
        raise click.UsageError("-j is for a file of tasks, so it needs -f.")
    text = read_prompt(prompt or "")
    (task,) = work.start_tasks(lambda: [create_task(client, text, fields.pop("workspace", "."), fields)])
    return _follow(client, task, detach=detach, format=format, as_json=as_json)


@command.command("ls")
@click.option("--status", type=click.Choice(get_args(TaskStatus)), help="Only the tasks with this status.")
@click.option("--batch", metavar="NAME", help="Only the tasks of this batch.")
@click.option("-n", "--limit", type=click.IntRange(1, 1000), help="At most so many; 50, or a whole batch.")
@_format_option
@json_option
def ls(status: TaskStatus | None, batch: str | None, limit: int | None, format: str, as_json: bool) -> None:
    """List tasks, newest first."""
    page = Client().tasks(status=status, batch=batch, limit=limit or (MAX_BATCH if batch else None))
    report(page, _render(page.items, format, details=False), as_json=as_json)
    if page.next and not as_json:
        note("There are more. Show them with --limit.")


@command.command("show")
@click.argument("tasks", nargs=-1, required=True, metavar="TASK...")
@_format_option
@json_option
def show(tasks: tuple[str, ...], format: str, as_json: bool) -> None:
    """Show tasks' attempts and checks, and their candidates side by side."""
    found = list(map(Client().task, tasks))
    report(
        found[0] if len(found) == 1 else Page(found), _render(found, format, details=True), as_json=as_json
    )


def _render(tasks: list[Task], format: str, *, details: bool) -> str:
    if format != "text":
        from turnkeeper.cli.render.task_reports import render_report

        return render_report(tasks, format, details=details)
    if details:
        return "\n\n".join(map(format_details, tasks))
    return format_tasks(tasks) if tasks else "There are no tasks."


@command.command("wait")
@click.argument("tasks", nargs=-1, required=True, metavar="TASK...")
@json_option
def wait(tasks: tuple[str, ...], as_json: bool) -> int:
    """Wait for tasks to end. It exits with 0 only if each is `passed` or `unchecked`."""
    client = Client()
    found = [client.task(task) for task in tasks]
    if len(found) == 1:
        return _follow(client, found[0], detach=False, as_json=as_json)
    ended = [client.wait_for_task(task.id) for task in found]
    _report_each(ended, as_json=as_json)
    return 0 if all(task.succeeded for task in ended) else 1


@command.command("cancel")
@click.argument("tasks", nargs=-1, required=True, metavar="TASK...")
@json_option
def cancel(tasks: tuple[str, ...], as_json: bool) -> None:
    """Stop tasks, and stop following their pull requests. `retry` goes on from their work."""
    client = Client()
    found = [client.task(task) for task in tasks]
    _report_each([client.cancel_task(task.id) for task in found], as_json=as_json)


@command.command("retry")
@click.argument("task")
@click.argument("text", required=False)
@check_option
@attempts_option
@_detach_option
@json_option
def retry(task: str, text: str | None, detach: bool, as_json: bool, **changes: Any) -> int:
    """Send an ended task back to its agent, in the same thread, with TEXT if given."""
    client = Client()
    before = client.task(task)
    retried = client.retry_task(before.id, text and read_prompt(text), **changes)
    return _follow(client, retried, detach=detach, as_json=as_json, known=list_progress(before))


@command.command("choose")
@click.argument("task")
@click.argument("candidate", type=click.IntRange(min=1))
@json_option
def choose(task: str, candidate: int, as_json: bool) -> None:
    """Put another candidate's commit on the task's branch. `task show` lists them."""
    _report_each([Client().choose_candidate(task, candidate)], as_json=as_json)


@command.command("land")
@click.argument("tasks", nargs=-1, required=True, metavar="TASK...")
@click.option("-f", "--force", is_flag=True, help="Also a task that has not passed.")
@json_option
def land(tasks: tuple[str, ...], force: bool, as_json: bool) -> int:
    """Rebase each task onto your current branch, check it again, and fast-forward.

    A conflict or a new failure goes back to the task's agent. A task that does not land holds up no other,
    and the command then exits with 1. It waits for a task that has not ended. Ctrl-C drops the tasks that
    are still to come.
    """
    client = Client()
    landings: list[Landing] = []
    refused: dict[str, Problem] = {}
    for task in {task.id: task for task in map(client.task, tasks)}.values():
        if not as_json:
            note(f"Landing {task.name}…")
        try:
            landings.append(client.land_task(task.id, force=force))
        except TurnkeeperError as error:
            if len(tasks) == 1 or error.code.startswith("server_"):
                raise
            refused[task.name] = error.problem
            if not as_json:
                print_problem(error.problem)
        else:
            if not as_json:
                report(landings[-1], landings[-1].message, as_json=False)
    if as_json:
        print_json({"items": landings, "refused": refused})
    return 0 if not refused and all(landing.landed for landing in landings) else 1


@command.command("pr")
@click.argument("task")
@pull_request_flags
@click.option("--allow-ci", is_flag=True, help="Also push its changes to CI definitions.")
@click.option("--commit", metavar="ID", help="Refuse if the task is no longer at this commit.")
@json_option
def pr(task: str, as_json: bool, **fields: Any) -> None:
    """Push a task's branch, open its pull request unless it has one, and follow that.

    Work that did not pass opens a draft.
    """
    client = Client()
    published = client.open_pull_request(task, **drop_unset(fields))
    _report_each([published if published.ended else client.wait_for_task(published.id)], as_json=as_json)


@command.command("rm")
@click.argument("tasks", nargs=-1, required=True, metavar="TASK...")
@click.option("-f", "--force", is_flag=True, help="Also if it is running, or has unsaved work.")
@click.option("--purge", is_flag=True, help="Delete its files for good, not to the trash.")
@json_option
def rm(tasks: tuple[str, ...], force: bool, purge: bool, as_json: bool) -> None:
    """Delete tasks and their sessions. A branch that you have not merged stays.

    Their files, and the commits of candidates that were not chosen, go to the trash.
    """
    client = Client()
    found = {task.id: task.name for task in map(client.task, tasks)}
    for id in found:
        client.remove_task(id, force=force, purge=purge)
    report({"removed": list(found)}, f"Removed {', '.join(found.values())}.", as_json=as_json)


def _follow(
    client: Client,
    task: Task,
    *,
    detach: bool,
    as_json: bool,
    format: str = "text",
    known: Iterable[str] = (),
) -> int:
    """Print a task's progress until it ends, except the `known` lines, and return the exit code."""
    told = set(known)
    name_session = cache(partial(find_name, client))

    def tell() -> None:
        for line in () if as_json else (*task.warnings, *list_progress(task, name_session)):
            if line not in told:
                told.add(line)
                note(line)

    tell()
    if detach:
        report(task, task.name, as_json=as_json)
        return 0
    try:
        while not task.ended:
            task = client.task(task.id, wait=_PROGRESS_SECONDS)
            tell()
    except KeyboardInterrupt:
        note(f"The task goes on. To stop it: turnkeeper task cancel {task.name}")
        return 130
    if format == "text" or as_json:
        report(task, format_result(task, name_session), as_json=as_json)
    else:
        note(format_result(task, name_session))
        report(task, _render([task], format, details=True), as_json=False)
    return 0 if task.succeeded else 1


def _report_each(tasks: list[Task], *, as_json: bool) -> None:
    for task in () if as_json else tasks:
        if task.warnings:
            note("\n".join(task.warnings))
    report(
        tasks[0] if len(tasks) == 1 else Page(tasks), "\n".join(map(format_result, tasks)), as_json=as_json
    )
