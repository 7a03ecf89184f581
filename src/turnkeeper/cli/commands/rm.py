import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("rm")
@click.argument("session")
@click.option("-f", "--force", is_flag=True, help="Even if it has work that is saved nowhere else.")
@json_option
def command(session: str, force: bool, as_json: bool) -> None:
    """Close a session and delete its history and its worktree or clone. Your own files stay."""
    Client().remove_session(session, force=force)
    report({"removed": session}, f"Removed {session}.", as_json=as_json)
