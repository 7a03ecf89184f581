import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("close")
@click.argument("session")
@json_option
def command(session: str, as_json: bool) -> None:
    """End a session's turns and its agent, and keep its history."""
    report(Client().close_session(session), f"Closed {session}.", as_json=as_json)
