import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("fork")
@click.argument("session")
@click.option("-s", "--name", help="The new session's name.")
@json_option
def command(session: str, name: str | None, as_json: bool) -> None:
    """Start a session from another's conversation."""
    fork = Client().fork(session, name)
    report(fork, fork.name or fork.id, as_json=as_json)
