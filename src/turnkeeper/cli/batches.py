"""Runs a file of tasks, and follows them: as a live table in a terminal, and otherwise line by line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from turnkeeper.api.errors import suppress_codes
from turnkeeper.api.sessions import Page
from turnkeeper.api.tasks import MAX_BATCH, Task
from turnkeeper.cli.ephemeral import Work
from turnkeeper.cli.flags import drop_unset
from turnkeeper.cli.output import note, report
from turnkeeper.cli.render.task_reports import render_report
from turnkeeper.cli.render.tasks import count_statuses, format_tasks
from turnkeeper.cli.task_file import read_tasks
from turnkeeper.cli.task_requests import submit
from turnkeeper.client import Client

_REFRESH_SECONDS = 1


def run_batch(
    client: Client,
    work: Work,
    file: Path,
    fields: dict[str, Any],
    jobs: int | None,
    *,
    detach: bool,
    format: str,
    as_json: bool,
) -> int:
    """Run the file's tasks, and return the exit code. `fields` are the command's flags."""
    batch = drop_unset({"name": fields.pop("name", None), "key": fields.pop("key", None), "jobs": jobs})
    requests = read_tasks(file, fields)
    tasks = work.start_tasks(lambda: submit(requests, partial(client.create_batch, **batch)).items)
    for warning in () if as_json else dict.fromkeys(each for task in tasks for each in task.warnings):
        note(warning)
    if detach:
        report(Page(tasks), "\n".join(task.name for task in tasks), as_json=as_json)
        return 0
    again = f"turnkeeper task ls --batch {tasks[0].batch}"
    try:
        tasks = _follow(client, tasks, quiet=as_json)
    except KeyboardInterrupt:
        note(f"The tasks go on. To see them: {again}")
        return 130
    table = f"{format_tasks(tasks)}\n{count_statuses(tasks)}"
    text = table if format == "text" else render_report(tasks, format, details=False)
    report(Page(tasks), text, as_json=as_json)
    if not as_json:
        note(f"To see this again: {again}")
    return 0 if all(task.succeeded for task in tasks) else 1


def _follow(client: Client, tasks: list[Task], *, quiet: bool) -> list[Task]:
    """Return the tasks once all have ended. One that is removed meanwhile is left out."""
    batch = tasks[0].batch
    with _open_display(quiet) as show:
        while unfinished := [task for task in tasks if not task.ended]:
            show(tasks)
            # Unlike a pause, a wait ends with the task, and learns of a server that was stopped.
            with suppress_codes("task_not_found"):
                client.task(unfinished[0].id, wait=_REFRESH_SECONDS)
            found = {task.id: task for task in client.tasks(batch=batch, limit=MAX_BATCH).items}
            tasks = [found[task.id] for task in tasks if task.id in found]
    return tasks


@contextmanager
def _open_display(quiet: bool) -> Iterator[Callable[[list[Task]], None]]:
    console = Console(stderr=True)
    told: dict[str, str] = {}

    def tell_changes(tasks: list[Task]) -> None:
        for task in () if quiet else tasks:
            if told.get(task.id, "queued") != task.status:
                told[task.id] = task.status
                note(f"{task.name}: {task.status}")

    def draw(tasks: list[Task]) -> None:
        # Those at work come first, since a long table is cut at the foot of the screen.
        ordered = sorted(tasks, key=lambda task: (task.ended, task.status == "queued"))
        table = f"{count_statuses(tasks)}\n{format_tasks(ordered)}"
        live.update(Text(table, no_wrap=True, overflow="ellipsis"), refresh=True)

    if quiet or not console.is_interactive:
        yield tell_changes
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield draw
