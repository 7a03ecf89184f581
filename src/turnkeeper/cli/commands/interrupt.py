import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("interrupt")
@click.argument("session")
@json_option
def command(session: str, as_json: bool) -> None:
    """Stop the running turn and its commands."""
    client = Client()
    turn = client.wait(client.interrupt(session))
    report(turn, f"Turn {turn.number}: {turn.status}.", as_json=as_json)
