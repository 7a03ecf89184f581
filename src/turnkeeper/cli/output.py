"""Writes to the terminal. Text from a model, a command or a user never acts on it."""

import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click
import msgspec

from turnkeeper.api.errors import Problem
from turnkeeper.formatting import duration as duration
from turnkeeper.formatting import inert as inert

F = TypeVar("F", bound=Callable[..., Any])


def json_option(command: F) -> F:
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)


def one_line(text: str, width: int = 80) -> str:
    line = " ".join(text[: width * 4].split())
    return inert(line if len(line) <= width else f"{line[: width - 1]}…")


def shell_word(text: str) -> str:
    """For a command that we suggest."""
    return inert(text if text.replace("-", "").replace("_", "").isalnum() else shlex.quote(text))


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def report(value: Any, text: str, *, as_json: bool) -> None:
    """A command's result, for a program or for a person."""
    if as_json:
        print_json(value)
    else:
        click.echo(inert(text))


def note(text: str) -> None:
    click.secho(inert(text), dim=True, err=True)


def print_problem(problem: Problem) -> None:
    click.secho(f"error: {inert(problem.title)} ({inert(problem.code)})", fg="red", bold=True, err=True)
    click.echo(f"  {inert(problem.detail)}\n  hint: {inert(problem.hint)}", err=True)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    from rich.cells import cell_len

    cells = [[inert(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)
