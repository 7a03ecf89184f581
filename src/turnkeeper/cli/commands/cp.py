import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import click

from turnkeeper.api.files import require_file_name
from turnkeeper.cli.copying import Copier
from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client
from turnkeeper.formatting import format_size, join_names, pluralize
from turnkeeper.settings import data_folder

_STREAM = "-"


class _Remote(NamedTuple):
    session: str
    path: str


def _parse_remote(argument: str) -> _Remote | None:
    session, colon, path = argument.partition(":")
    return _Remote(session, path) if colon and session and "/" not in session else None


@contextmanager
def _spooling() -> Iterator[Path]:
    """Yield a path, hidden from sessions, for a stream's bytes, so that a transfer can be repeated."""
    data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data_folder(), prefix="cp-") as folder:
        yield Path(folder, "stream")


def _upload_input(copier: Copier, target: str) -> None:
    require_file_name(target)
    with _spooling() as spool:
        with spool.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        copier.upload_file(spool, target, None)


def _download_to_output(client: Client, remote: _Remote) -> None:
    with _spooling() as spool:
        client.download_file(remote.session, remote.path, spool)
        with spool.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


@click.command("cp")
@click.argument("source")
@click.argument("target")
@click.option(
    "-r",
    "--recursive",
    is_flag=True,
    help="Copy a folder. Skips links, .git, .codex, names that are not UTF-8, and your empty folders.",
)
@json_option
def command(source: str, target: str, recursive: bool, as_json: bool) -> None:
    """Copy a file to or from a session's workspace.

    One of SOURCE and TARGET is SESSION:PATH, with PATH from the top of the workspace. The other is a
    path here, or `-` for standard input or output. Begin one that has a colon with `./`. A TARGET that is
    a folder, or ends in `/`, gets SOURCE under its own name.

    Each file takes one request, and keeps its executable bit. A file of yours that a download replaces
    is renamed to NAME.~1~, and the new one takes its read and write permissions.

    \b
    turnkeeper cp sales.csv report:
    turnkeeper cp report:out/summary.pdf .
    """
    from_session = _parse_remote(source)
    to_session = _parse_remote(target)
    remote = from_session or to_session
    if remote is None or (from_session and to_session):
        raise click.UsageError("Exactly one of SOURCE and TARGET must be SESSION:PATH.")
    client = Client()
    copier = Copier(client, remote.session, recursive)
    if from_session and target == _STREAM:
        if as_json:
            raise click.UsageError("--json cannot share standard output with the file.")
        _download_to_output(client, remote)
        return
    if from_session:
        copier.download(remote.path, target)
    elif source == _STREAM:
        _upload_input(copier, remote.path)
    else:
        copier.upload(Path(source), remote.path)
    text = f"Copied {pluralize(len(copier.copied), 'file')}, {format_size(copier.size)}."
    if copier.skipped:
        text += f" Skipped: {join_names(copier.skipped)}."
    report({"files": copier.copied, "skipped": copier.skipped}, text, as_json=as_json)
