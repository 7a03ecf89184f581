"""What `diff`, `undo`, `apply` and `run` share."""

import click

from turnkeeper.api.changes import Rewritten, Skipped, WorktreeInfo
from turnkeeper.api.errors import suppress_codes
from turnkeeper.api.sessions import Session
from turnkeeper.api.trash import Restored
from turnkeeper.cli.output import note, print_json
from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.formatting import describe_skipped, escape_controls

turn_option = click.option("--turn", metavar="TURN", help="A turn's id or number, or `last`.")


def resolve_turn(client: Client, session: str, turn: str | None) -> str | None:
    if turn != "last":
        return turn
    if not (found := client.turns(session, limit=1).items):
        raise TurnkeeperError.of("turn_not_found", "The session has had no turn.")
    return found[0].id


def find_worktree(client: Client, session: Session) -> WorktreeInfo | None:
    with suppress_codes("no_worktree"):
        return client.worktree(session.id)
    return None


def escape_path(path: str) -> str:
    return escape_controls(path.replace("\n", "\\n"))


def note_skipped(skipped: list[Skipped]) -> None:
    if skipped:
        note(f"Not covered: {describe_skipped(skipped)}.")


def note_trashed(*entries: str) -> None:
    for entry in entries:
        note(f"What it replaced or removed is in the trash: turnkeeper trash ls {entry}")


def report_files(result: Rewritten | Restored, *, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    files = (f"  {file.status:<9}{escape_path(file.path)}" for file in result.files)
    click.echo("\n".join([escape_controls(result.message), *files]))
    if isinstance(result, Rewritten):
        note_skipped(result.skipped)
    if result.trash:
        note_trashed(result.trash)
