import click

from turnkeeper.cli.attach import detach_option, follow_turn
from turnkeeper.cli.output import json_option
from turnkeeper.client import Client


@click.command("compact")
@click.argument("session")
@detach_option
@json_option
def command(session: str, detach: bool, as_json: bool) -> int:
    """Have Codex summarise its thread, to make room in the context."""
    client = Client()
    return follow_turn(client, client.compact(session), detach=detach, as_json=as_json)
