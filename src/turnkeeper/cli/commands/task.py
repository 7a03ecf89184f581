from pathlib import Path
from typing import Any, get_args

import click

from turnkeeper.api.sessions import Page
from turnkeeper.api.tasks import SUCCESSFUL, Task, TaskStatus
from turnkeeper.cli.flags import SECONDS, drop_unset, option_flags, parse_options, read_prompt
from turnkeeper.cli.output import json_option, note, report
from turnkeeper.cli.render.tasks import format_details, format_result, format_tasks, list_progress
from turnkeeper.client import Client, TurnkeeperError

_FIELDS = (
    *("name", "repository", "ref", "check", "attempts", "best_of", "protect", "copy", "setup"),
    *("check_timeout", "timeout", "token_budget", "author", "key"),
)
_PROGRESS_SECONDS = 1

_detach_option = click.option("-d", "--detach", is_flag=True, help="Print the task's name, and do not wait.")
_check_option = click.option("--check", metavar="COMMAND", help="Exits with 0 when the work is done.")
_attempts_option = click.option("--attempts", type=click.IntRange(1, 100), help="At most so many; 3.")


@click.group("task")
def command() -> None:
    """Hand over work with a test of done, and get a checked commit."""


@command.command("run")
@click.argument("prompt")
@click.option("-s", "--name", help="The task's name. Its branch is turnkeeper/NAME.")
@click.option("-C", "folder", type=click.Path(), help="A folder in the repository; by default, this one.")
@click.option("--repository", metavar="URL", help="Work in a clone of this instead.")
@click.option("--ref", help="The branch, tag or commit to start from; by default, HEAD.")
@_check_option
@_attempts_option
@click.option("--best-of", type=click.IntRange(1, 16), metavar="N", help="The smallest passing diff of N.")
@click.option("--protect", multiple=True, metavar="GLOB", help="Paths that must not change.")
@click.option("--copy", multiple=True, metavar="GLOB", help="Ignored files that it needs, such as .env.")
@click.option("--setup", metavar="COMMAND", help="Prepares the workspace and each check, with the network.")
@click.option("--check-timeout", type=SECONDS, metavar="SECONDS", help="For each run of the check; 1800.")
@click.option("--timeout", type=SECONDS, metavar="SECONDS", help="For all its turns; 4 hours.")
@click.option("--token-budget", type=click.IntRange(min=1), metavar="TOKENS", help="For all its turns.")
@click.option("--author", metavar="'NAME <EMAIL>'", help="Of the commit; by default, git's user.")
@option_flags
@click.option("--idempotency-key", "key", help="Running this again gives the same task.")
@_detach_option
@json_option
def run(prompt: str, folder: str | None, detach: bool, as_json: bool, **flags: Any) -> int:
    """Have Codex work until the check passes; `-` reads PROMPT from standard input.

    It exits with 0 only if the task ends as `passed` or `unchecked`. Ctrl-C leaves the task running.
    """
    fields = drop_unset({flag: flags.pop(flag) for flag in _FIELDS})
    if folder and "repository" in fields:
        raise click.UsageError("Give either -C or --repository.")
    client = Client()
    task = create_task(
        client, read_prompt(prompt), folder or ".", {**fields, "options": parse_options(flags)}
    )
    return _follow(client, task, detach=detach, as_json=as_json)


def create_task(client: Client, prompt: str, folder: str, fields: dict[str, Any]) -> Task:
    """Create a task in a folder or, where a cluster refuses that, in a clone of the folder's remote."""
    if "repository" not in fields:
        try:
            return client.create_task(prompt, folder, **fields)
        except TurnkeeperError as error:
            if error.code != "repository_required":
                raise
        fields = {**_describe_remote(Path(folder), fields.get("ref")), **fields}
    # The server cannot know who is asking for a clone.
    from turnkeeper.workspace.git import Git
    from turnkeeper.workspace.snapshot.status import read_identity

    return client.create_task(prompt, **{"author": read_identity(Git(Path(folder))), **fields})


def _describe_remote(folder: Path, ref: str | None) -> dict[str, Any]:
    from turnkeeper.workspace.clones.checkouts import Checkout

    checkout = Checkout.find(folder.resolve())
    start = ref or checkout.pushed_head()
    if start is None:
        detail = f"A cluster's task works in a clone of {checkout.url}, which lacks your latest commits."
        raise TurnkeeperError.of("repository_required", detail, hint="Push them, or give --ref BRANCH.")
    without = ", without your uncommitted work" if checkout.changes() else ""
    note(f"Working in a clone of {checkout.url}{without}.")
    return {"repository": checkout.url, "ref": start}


@command.command("ls")
@click.option("--status", type=click.Choice(get_args(TaskStatus)))
@click.option("-n", "--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@json_option
def ls(status: TaskStatus | None, limit: int, as_json: bool) -> None:
    """List tasks, newest first."""
    page = Client().tasks(status=status, limit=limit)
    report(page, format_tasks(page.items) if page.items else "There are no tasks.", as_json=as_json)
    if page.next and not as_json:
        note("There are more. Show them with --limit.")


@command.command("show")
@click.argument("task")
@json_option
def show(task: str, as_json: bool) -> None:
    """Show a task's attempts and checks, and its candidates side by side."""
    found = Client().task(task)
    report(found, format_details(found), as_json=as_json)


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
    return 0 if all(task.status in SUCCESSFUL for task in ended) else 1


@command.command("cancel")
@click.argument("tasks", nargs=-1, required=True, metavar="TASK...")
@json_option
def cancel(tasks: tuple[str, ...], as_json: bool) -> None:
    """Stop tasks. Their work is kept, and `retry` goes on from it."""
    client = Client()
    found = [client.task(task) for task in tasks]
    _report_each([client.cancel_task(task.id) for task in found], as_json=as_json)


@command.command("retry")
@click.argument("task")
@click.argument("text", required=False)
@_check_option
@_attempts_option
@_detach_option
@json_option
def retry(task: str, text: str | None, detach: bool, as_json: bool, **changes: Any) -> int:
    """Send an ended task back to its agent, in the same thread, with TEXT if given."""
    client = Client()
    retried = client.retry_task(task, text and read_prompt(text), **changes)
    return _follow(client, retried, detach=detach, as_json=as_json)


@command.command("choose")
@click.argument("task")
@click.argument("candidate", type=click.IntRange(min=1))
@json_option
def choose(task: str, candidate: int, as_json: bool) -> None:
    """Put another candidate's commit on the task's branch. `task show` lists them."""
    _report_each([Client().choose_candidate(task, candidate)], as_json=as_json)


@command.command("rm")
@click.argument("tasks", nargs=-1, required=True, metavar="TASK...")
@click.option("-f", "--force", is_flag=True, help="Also if it is running, or has unsaved work.")
@click.option("--purge", is_flag=True, help="Delete its files for good, not to the trash.")
@json_option
def rm(tasks: tuple[str, ...], force: bool, purge: bool, as_json: bool) -> None:
    """Delete tasks and their sessions. A branch that you have not merged stays."""
    client = Client()
    found = {task.id: task.name for task in map(client.task, tasks)}
    for id in found:
        client.remove_task(id, force=force, purge=purge)
    report({"removed": list(found)}, f"Removed {', '.join(found.values())}.", as_json=as_json)


def _follow(client: Client, task: Task, *, detach: bool, as_json: bool) -> int:
    """Print a task's progress until it ends, and return the exit code."""
    told: set[str] = set()

    def tell() -> None:
        for line in () if as_json else (*task.warnings, *list_progress(task)):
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
    report(task, format_result(task), as_json=as_json)
    return 0 if task.status in SUCCESSFUL else 1


def _report_each(tasks: list[Task], *, as_json: bool) -> None:
    for task in () if as_json else tasks:
        if task.warnings:
            note("\n".join(task.warnings))
    report(
        tasks[0] if len(tasks) == 1 else Page(tasks), "\n".join(map(format_result, tasks)), as_json=as_json
    )
