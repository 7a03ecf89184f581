import click

from turnkeeper.cli.changes import report_files
from turnkeeper.cli.output import json_option
from turnkeeper.client import Client


@click.command("apply")
@click.argument("session")
@click.option("--all", "everything", is_flag=True, help="Also what was applied before.")
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would change, or conflict.")
@json_option
def command(session: str, everything: bool, dry_run: bool, as_json: bool) -> None:
    """Bring a worktree session's changes into your checkout.

    They arrive unstaged, merged with your own edits; if one conflicts, no file is changed.
    """
    report_files(Client().apply(session, all=everything, dry_run=dry_run), as_json=as_json)
