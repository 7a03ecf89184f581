import click

from turnkeeper.cli.changes import note_trashed
from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("rm")
@click.argument("session")
@click.option("-f", "--force", is_flag=True, help="Even if it has work that is saved nowhere else.")
@click.option("--purge", is_flag=True, help="Keep nothing of it in the trash.")
@json_option
def command(session: str, force: bool, purge: bool, as_json: bool) -> None:
    """Close a session and delete its history and its worktree or clone. Your own files stay.

    Files that no commit of yours has go to the trash.
    """
    client = Client()
    session_id = client.session(session).id
    client.remove_session(session_id, force=force, purge=purge)
    trashed = [item.id for item in client.trash(session=session_id).items if item.operation == "rm"]
    report({"removed": session, "trash": trashed}, f"Removed {session}.", as_json=as_json)
    if not as_json:
        note_trashed(*trashed)
