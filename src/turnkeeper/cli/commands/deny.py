import click

from turnkeeper.cli.approvals import choose_approval, get_user_name
from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("deny")
@click.argument("session")
@click.argument("approval", required=False)
@json_option
def command(session: str, approval: str | None, as_json: bool) -> None:
    """Refuse what Codex is waiting to do. The turn goes on."""
    client = Client()
    denied = client.deny(session, choose_approval(client, session, approval).id, by=get_user_name())
    report(denied, f"Denied: {denied.summary}", as_json=as_json)
