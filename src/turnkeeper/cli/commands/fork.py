import click

from turnkeeper.cli.output import json_option, note, report
from turnkeeper.client import Client


@click.command("fork")
@click.argument("session")
@click.option("-s", "--name", help="The new session's name.")
@click.option("--worktree", is_flag=True, help="Work in a git worktree, if the session works in place.")
@json_option
def command(session: str, name: str | None, worktree: bool, as_json: bool) -> None:
    """Start a session from another's conversation."""
    client = Client()
    fork = client.fork(session, name, worktree=worktree)
    report(fork, fork.name or fork.id, as_json=as_json)
    if not (as_json or fork.source) and fork.workspace == client.session(session).workspace:
        note(f"It shares {fork.workspace} with {session}. For files of its own, fork with --worktree.")
