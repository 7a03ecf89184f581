import click

from turnkeeper.cli.approvals import choose_approval, get_user_name
from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("approve")
@click.argument("session")
@click.argument("approval", required=False)
@click.option("--always", is_flag=True, help="Also approve the same request for the rest of the session.")
@json_option
def command(session: str, approval: str | None, always: bool, as_json: bool) -> None:
    """Approve what the agent is waiting to do."""
    client = Client()
    pending = choose_approval(client, session, approval)
    client.approve(session, pending.id, scope="session" if always else "once", by=get_user_name())
    report(pending, f"Approved: {pending.summary}", as_json=as_json)
