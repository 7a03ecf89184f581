import click

from turnkeeper.cli.changes import report_files, resolve_turn, turn_option
from turnkeeper.cli.output import json_option
from turnkeeper.client import Client


@click.command("undo")
@click.argument("session")
@turn_option
@click.option("--redo", is_flag=True, help="Bring back the changes of a turn that was undone.")
@json_option
def command(session: str, turn: str | None, redo: bool, as_json: bool) -> None:
    """Take back what changed during the last turn.

    Later edits are kept; if one conflicts, no file is changed. Run it again to undo the undo.
    """
    client = Client()
    report_files(client.undo(session, resolve_turn(client, session, turn), redo=redo), as_json=as_json)
