import errno
import glob
import os
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from turnkeeper.api.handoff import NewHandoff, Summary
from turnkeeper.api.patterns import explain_validation_error
from turnkeeper.cli.flags import SECONDS, F, drop_unset, option_flags, parse_options
from turnkeeper.cli.output import json_option, noting_backup, report
from turnkeeper.cli.render.handoff_text import format_resumed, format_summary
from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.files import replacing
from turnkeeper.settings import load_settings

_HANDOFF = click.Path(exists=True, dir_okay=False, path_type=Path)


def _check_flags(command: F) -> F:
    command = click.option(
        "--check-timeout",
        type=SECONDS,
        metavar="SECONDS",
        help="How long the check may take; 1800 by default.",
    )(command)
    about = "Run this in the sandbox, and record its exit code."
    return click.option("--check", metavar="COMMAND", help=about)(command)


def _verify_file(file: Path) -> Summary:
    from turnkeeper.handoff.verifying import verify

    return verify(file, load_settings().max_handoff_bytes)


@click.group("handoff")
def command() -> None:
    """Move a session and its unfinished work to another machine."""


@command.command()
@click.argument("session", required=False)
@click.option("-C", "folder", type=click.Path(), help="Hand off this folder, with no session and no server.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write, whole or not at all, with mode 0600.",
)
@click.option("--goal", help="The goal; by default, the session's first prompt.")
@click.option("--next", help="The next step.")
@click.option("--note", "notes", multiple=True, help="Anything else that the receiver should know.")
@click.option("--no-history", is_flag=True, help="Leave the conversation out, also from HANDOFF.md.")
@click.option("--include", multiple=True, metavar="PATH", help="Send this, though it seems to hold a secret.")
@click.option("--exclude", multiple=True, metavar="PATH", help="Leave this file, folder or glob behind.")
@click.option("--base", metavar="COMMIT", help="What the receiver has; by default, all that was pushed.")
@click.option(
    "--all-commits", is_flag=True, help="Send the branch's whole history, so that no clone is needed."
)
@click.option(
    "--wait",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="How long to wait for running turns; 5 by default.",
)
@_check_flags
@click.option(
    "--dry-run", is_flag=True, help="Only list what would go. Exit with 1 if a secret would stop it."
)
@json_option
def create(
    session: str | None,
    folder: str | None,
    output: Path | None,
    no_history: bool,
    check: str | None,
    check_timeout: float | None,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Write a session, or a folder's work, to one file.

    Paths for --include and --exclude count from the top of the repository.
    """
    if (session is None) == (folder is None):
        raise click.UsageError("Name either a session or, with -C, a folder.")
    if output is None and not dry_run:
        raise click.UsageError("Name the file to write with -o.")
    if output:
        output = Path(os.path.realpath(output))
        if not os.access(output.parent, os.W_OK) or (output.exists() and not output.is_file()):
            raise click.UsageError(f"{output} cannot be written.")
        flags["exclude"] += (str(output), *map(str, output.parent.glob(f"{glob.escape(output.name)}.~*~")))
    options = {**drop_unset(flags), "history": not no_history}
    written = None if dry_run else output
    if written:
        click.get_current_context().with_resource(noting_backup(written))
    if session is None:
        checking = drop_unset({"command": check, "timeout": check_timeout}) if check is not None else None
        summary = _hand_off_folder(folder or ".", {**options, "check": checking}, written)
    elif written:
        Client().create_handoff(session, written, check=check, check_timeout=check_timeout, **options)
        summary = _verify_file(written)
    else:
        summary = Client().preview_handoff(session, **options)
    heading = f"Wrote {written}" if written else "Would write a handoff"
    report(summary, format_summary(heading, summary, every_path=dry_run), as_json=as_json)
    return 1 if summary.secrets else 0


def _hand_off_folder(folder: str, options: dict[str, Any], output: Path | None) -> Summary:
    from turnkeeper.handoff.creating import hand_off_folder

    try:
        new = msgspec.json.decode(msgspec.json.encode(options), type=NewHandoff)
    except ValueError as error:
        raise click.UsageError(explain_validation_error(error)) from error
    opening = partial(replacing, output, backup=True) if output else None
    try:
        return hand_off_folder(load_settings(), os.path.abspath(folder), new, opening)
    except OSError as error:
        code = "store_full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "workspace_invalid"
        raise TurnkeeperError.of(code, f"The handoff was not written: {error}.") from error


@command.command()
@click.argument("file", type=_HANDOFF)
@click.option("--brief", is_flag=True, help="Print its HANDOFF.md.")
@json_option
def verify(file: Path, brief: bool, as_json: bool) -> None:
    """Check that a handoff is whole and safe to unpack.

    It exits with 2 for a file that is changed, missing, repeated, extra, a link or a device; a path that
    leaves the archive or the work tree, leads through a link or enters .git; a journal that could not be
    stored; a list of changes that hides a file; or contents past `max_handoff_bytes`, with git packs
    unpacked.
    """
    summary = _verify_file(file)
    report(
        summary,
        summary.brief.rstrip() if brief else format_summary(f"Verified {file}", summary),
        as_json=as_json,
    )


@command.command()
@click.argument("file", type=_HANDOFF)
@click.option("-C", "folder", type=click.Path(), default=".", help="The clone; by default, this folder.")
@click.option("--repository", metavar="URL", help="Resume in the session's own clone of this instead.")
@click.option("-s", "--session", "name", help="The new session's name.")
@click.option("--fresh", is_flag=True, help="Start a new thread from HANDOFF.md.")
@click.option("--branch", help="Restore onto this branch instead of the handoff's.")
@_check_flags
@option_flags
@json_option
def resume(
    file: Path,
    folder: str,
    repository: str | None,
    name: str | None,
    fresh: bool,
    branch: str | None,
    check: str | None,
    check_timeout: float | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Verify a handoff, restore its work and make a session of it.

    No turn runs. The session has the options that you give here: the file grants none.
    """
    client = Client()
    options = parse_options(flags)
    attempt = partial(
        client.resume_handoff,
        client.upload_handoff(file),
        name=name,
        fresh=fresh,
        branch=branch,
        check=check,
        check_timeout=check_timeout,
        **options,
    )
    try:
        resumed = attempt(workspace=None if repository else folder, repository=repository)
    except TurnkeeperError as error:
        if error.code != "repository_required":
            raise
        from turnkeeper.cli.cloning import find_remote_url

        resumed = attempt(repository=find_remote_url(folder))
    report(resumed, format_resumed(resumed), as_json=as_json)
