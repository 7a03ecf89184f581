import os

import click

from turnkeeper.api.trash import TrashItem
from turnkeeper.cli.changes import escape_path, report_files
from turnkeeper.cli.output import format_table, json_option, report, shorten_to_line
from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.formatting import format_size, join_names


@click.group("trash")
def command() -> None:
    """Get back what undo, apply, rm or gc overwrote or deleted."""


@command.command("ls")
@click.argument("entry", required=False)
@json_option
def ls(entry: str | None, as_json: bool) -> None:
    """List the entries, newest first, or the files of one."""
    page = Client().trash()
    if entry is None:
        report(page, _format_entries(page.items) if page.items else "The trash is empty.", as_json=as_json)
        return
    page.items = [item for item in page.items if item.id == entry]
    if not page.items:
        raise TurnkeeperError.of("trash_not_found", f"The trash has no entry {entry!r}.")
    lines = [f"From {page.items[0].folder}:", *(f"  {escape_path(path)}" for path in page.items[0].paths)]
    report(page, "\n".join(lines), as_json=as_json)


@command.command("restore")
@click.argument("entry")
@click.option("-C", "directory", metavar="DIR", help="Put the files under this folder instead.")
@click.option("-s", "--session", metavar="SESSION", help="Put them among this session's files instead.")
@json_option
def restore(entry: str, directory: str | None, session: str | None, as_json: bool) -> None:
    """Put an entry's files back. What they replace goes to the trash too."""
    folder = os.path.abspath(directory) if directory else None
    restored = Client().restore_from_trash(entry, directory=folder, session=session)
    report_files(restored, as_json=as_json)


@command.command("empty")
@click.argument("entry", required=False)
@json_option
def empty(entry: str | None, as_json: bool) -> None:
    """Delete one entry for good, or all of them."""
    emptied = Client().empty_trash(entry)
    entries = "1 entry" if emptied.entries == 1 else f"{emptied.entries:,} entries"
    report(emptied, f"Deleted {entries} ({format_size(emptied.bytes)}).", as_json=as_json)


def _format_entries(items: list[TrashItem]) -> str:
    rows = [
        [
            item.id,
            item.time[:19].replace("T", " "),
            item.operation,
            item.session_name or item.session or "",
            format_size(item.bytes),
            shorten_to_line(join_names(item.paths, 3), 60),
        ]
        for item in items
    ]
    return format_table(["ID", "TIME (UTC)", "BY", "SESSION", "SIZE", "FILES"], rows)
