import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("rm")
@click.argument("session")
@json_option
def command(session: str, as_json: bool) -> None:
    """Close a session and delete its history. Your own files stay."""
    Client().remove_session(session)
    report({"removed": session}, f"Removed {session}.", as_json=as_json)
