import os
import uuid
from typing import Any

import click
import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.events import select_payloads
from turnkeeper.api.replay import NewImport
from turnkeeper.api.sessions import Session
from turnkeeper.cli.flags import option_flags, parse_options
from turnkeeper.cli.output import json_option, quote_for_shell, report
from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.formatting import pluralize
from turnkeeper.settings import load_settings


@click.command("import")
@click.argument("source", metavar="FILE|THREAD", required=False)
@click.option("--last", is_flag=True, help="The newest thread that worked in this folder.")
@click.option("-s", "--name", help="The new session's name.")
@click.option("-C", "folder", type=click.Path(), help="The workspace; by default, the thread's own.")
@click.option("--repository", metavar="URL", help="Go on in a clone of this, with the workspace's changes.")
@option_flags
@json_option
def command(
    source: str | None,
    last: bool,
    name: str | None,
    folder: str | None,
    repository: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Make a session from a Codex thread: a rollout file, or an id in your Codex home.

    The session has the thread's history and can be continued or handed off. The original is only read.
    """
    if last == (source is not None):
        raise click.UsageError("Name a rollout file or a thread id, or use --last.")
    is_thread = source is not None and not os.path.exists(source) and _is_uuid(source)
    client = Client()
    options = parse_options(flags)
    which: dict[str, Any] = {
        "file": None if is_thread else source,
        "thread": source if is_thread else None,
        "last_in": (folder or ".") if last else None,
        "workspace": folder,
    }
    try:
        session = None if repository else client.import_thread(**which, name=name, **options)
    except TurnkeeperError as error:
        if error.code != "repository_required":
            raise
        session = None
    if session is None:
        session = _import_into_clone(client, which, repository, name, options)
    word = quote_for_shell(session.name or session.id)
    lines = [f"Imported {pluralize(session.turns, 'turn')} as {word}, in {session.workspace}."]
    notices = select_payloads(
        client.events(session.id, after=max(session.seq - 2, 0), follow=False), p.Notice
    )
    lines += [notice.message for notice in notices if notice.code in ("imported", "thread_replaced")]
    lines += [f"The last turn: {turn.status}." for turn in client.turns(session.id, limit=1).items]
    report(session, "\n".join([*lines, f'Next: turnkeeper run -s {word} "go on"']), as_json=as_json)


def _import_into_clone(
    client: Client, which: dict[str, Any], repository: str | None, name: str | None, options: dict[str, Any]
) -> Session:
    """Import a thread by way of a handoff.

    `which` are the arguments of `import_thread` that name the thread and its folder.
    """
    import asyncio

    from turnkeeper.cli.cloning import find_remote_url
    from turnkeeper.handoff.scratch import open_scratch
    from turnkeeper.handoff.threads import hand_off_thread

    fields = {
        field: value and (value if field == "thread" else os.path.abspath(value))
        for field, value in which.items()
    }
    new = msgspec.convert({**fields, "permissions": "read-only"}, NewImport)
    with open_scratch(settings := load_settings()) as scratch:
        file = scratch / "thread.zip"
        folder = asyncio.run(hand_off_thread(settings, new, file))
        repository = repository or find_remote_url(folder)
        upload = client.upload_handoff(file)
    return client.resume_handoff(upload, None, name, repository=repository, **options).session


def _is_uuid(text: str) -> bool:
    try:
        return str(uuid.UUID(text)) == text.lower()
    except ValueError:
        return False
