import os
import uuid
from typing import Any

import click

from turnkeeper.cli.flags import chosen_options, option_flags
from turnkeeper.cli.output import json_option, report, shell_word
from turnkeeper.client import Client
from turnkeeper.protocol.changes import counted


@click.command("import")
@click.argument("source", metavar="FILE|THREAD", required=False)
@click.option("--last", is_flag=True, help="The newest thread that worked in this folder.")
@click.option("-s", "--name", help="The new session's name.")
@click.option("-C", "folder", type=click.Path(), help="The workspace; by default, the thread's own.")
@option_flags
@json_option
def command(
    source: str | None, last: bool, name: str | None, folder: str | None, as_json: bool, **flags: Any
) -> None:
    """Make a session from a Codex thread: a rollout file, or an id in your Codex home.

    The session has the thread's history and can be continued or handed off. The original is only read.
    """
    if last == (source is not None):
        raise click.UsageError("Name a rollout file or a thread id, or use --last.")
    is_thread = source is not None and not os.path.exists(source) and _is_uuid(source)
    client = Client()
    session = client.import_thread(
        file=None if is_thread else source,
        thread=source if is_thread else None,
        last_in=(folder or ".") if last else None,
        workspace=folder,
        name=name,
        **chosen_options(flags),
    )
    word = shell_word(session.name or session.id)
    lines = [f"Imported {counted(session.turns, 'turn')} as {word}, in {session.workspace}."]
    lines += [
        event.data["message"]
        for event in client.events(session.id, after=max(session.seq - 2, 0), follow=False)
        if event.data.get("code") in ("imported", "thread_replaced")
    ]
    lines += [f"The last turn: {turn.status}." for turn in client.turns(session.id, limit=1).items]
    report(session, "\n".join([*lines, f'Next: turnkeeper run -s {word} "go on"']), as_json=as_json)


def _is_uuid(text: str) -> bool:
    try:
        return str(uuid.UUID(text)) == text.lower()
    except ValueError:
        return False
