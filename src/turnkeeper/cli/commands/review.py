import click

from turnkeeper.cli.attach import detach_option, follow_turn
from turnkeeper.cli.output import json_option
from turnkeeper.client import Client


@click.command("review")
@click.argument("session")
@click.argument("instructions", required=False)
@click.option("--base", metavar="BRANCH", help="Review the changes since this branch.")
@click.option("--commit", metavar="SHA", help="Review this commit.")
@detach_option
@json_option
def command(session: str, detach: bool, as_json: bool, **target: str | None) -> int:
    """Have Codex review code; by default, the uncommitted changes."""
    client = Client()
    return follow_turn(client, client.review(session, **target), detach=detach, as_json=as_json)
