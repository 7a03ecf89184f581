import click

from turnkeeper.cli.approvals import choose_approval, get_user_name
from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("deny")
@click.argument("session")
@click.argument("approval", required=False)
@click.option("--reason", help="Why, or what to do instead. The model is told.")
@json_option
def command(session: str, approval: str | None, reason: str | None, as_json: bool) -> None:
    """Refuse what the agent is waiting to do. The turn goes on."""
    client = Client()
    pending = choose_approval(client, session, approval)
    denied = client.deny(session, pending.id, reason=reason, by=get_user_name())
    report(denied, f"Denied: {denied.summary}", as_json=as_json)
