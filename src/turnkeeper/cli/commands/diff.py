import sys

import click

from turnkeeper.api.changes import Diff, FileDiff
from turnkeeper.cli.changes import escape_path, note_skipped, resolve_turn, turn_option
from turnkeeper.cli.output import format_table, json_option, note, print_json
from turnkeeper.client import Client
from turnkeeper.formatting import escape_controls, join_names

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "yellow"}


@click.command("diff")
@click.argument("session")
@turn_option
@click.option("--stat", is_flag=True, help="List the files only.")
@json_option
def command(session: str, turn: str | None, stat: bool, as_json: bool) -> None:
    """Show what a session or a turn changed, apart from your own edits.

    Sent to a file or a pipe, it is an exact patch for `git apply`, with binary files. Paths start at the
    top of the repository. Secrets are not redacted.

    --json gives `files`, `patch` (cut at 2 MiB, with `truncated`), `skipped`, and the `unknown_turns` that
    lack a checkpoint.
    """
    client = Client()
    turn = resolve_turn(client, session, turn)
    diff = client.diff(session, turn)
    if as_json:
        print_json(diff)
        return
    if not diff.files:
        note("No changes.")
    elif stat:
        click.echo(format_table(["FILE", "STATUS", "LINES"], list(map(_format_row, diff.files))))
    elif sys.stdout.isatty():
        _show(diff)
    else:
        sys.stdout.buffer.write(client.patch(session, turn))
    note_skipped(diff.skipped)
    if diff.unknown_turns:
        note(
            f"These turns have no checkpoint, so their changes are unknown: {join_names(diff.unknown_turns)}."
        )


def _format_row(file: FileDiff) -> list[str]:
    lines = "binary" if file.additions is None else f"+{file.additions} -{file.deletions}"
    return [escape_path(file.path), file.status, lines]


def _show(diff: Diff) -> None:
    lines = escape_controls(diff.patch).removesuffix("\n").split("\n")
    click.echo("\n".join(click.style(line, fg=_COLOURS.get(line[:1])) for line in lines))
    if diff.truncated:
        note("There is more: send it to a file or a pager to see it all.")
