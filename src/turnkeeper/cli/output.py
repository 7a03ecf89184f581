"""Writes to the terminal. Text from a model, a command or a user never acts on it."""

import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from turnkeeper.api.errors import Problem
from turnkeeper.formatting import escape_controls

F = TypeVar("F", bound=Callable[..., Any])


def json_option(command: F) -> F:
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)


def shorten_to_line(text: str, width: int = 80) -> str:
    line = " ".join(text[: width * 4].split())
    return escape_controls(line if len(line) <= width else f"{line[: width - 1]}…")


def quote_for_shell(text: str) -> str:
    """Quote a word for a command that we suggest."""
    return escape_controls(text if text.replace("-", "").replace("_", "").isalnum() else shlex.quote(text))


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def report(value: Any, text: str, *, as_json: bool) -> None:
    """Print a command's result, for a program or for a person."""
    if as_json:
        print_json(value)
    else:
        click.echo(escape_controls(text))


def note(text: str) -> None:
    click.secho(escape_controls(text), dim=True, err=True)


@contextmanager
def noting_backup(output: Path) -> Iterator[None]:
    """Say where the file went that a new one has replaced."""
    from turnkeeper.files import next_backup

    backup = next_backup(output)
    yield
    if backup.exists():
        note(f"The file that was there is now {backup}.")


def print_problem(problem: Problem) -> None:
    click.secho(
        f"error: {escape_controls(problem.title)} ({escape_controls(problem.code)})",
        fg="red",
        bold=True,
        err=True,
    )
    click.echo(f"  {escape_controls(problem.detail)}\n  hint: {escape_controls(problem.hint)}", err=True)


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    from rich.cells import cell_len

    cells = [[escape_controls(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)
