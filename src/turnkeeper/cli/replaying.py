"""Prints a replay: as a transcript, as Markdown or as JSON Lines, and then how the reading went."""

import errno
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any, TextIO, TypeVar

import click
import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.replay import PassedOver, RebuiltEvent, Summary
from turnkeeper.cli.output import json_option, note, noting_backup, quote_for_shell
from turnkeeper.cli.render.markdown import Markdown
from turnkeeper.cli.render.screens import Screen, open_screen
from turnkeeper.cli.render.transcript import Transcript
from turnkeeper.files import replacing
from turnkeeper.formatting import pluralize
from turnkeeper.replay.readable import NOT_FINISHED, merge_streamed
from turnkeeper.replay.rebuild import Replay

F = TypeVar("F", bound=Callable[..., Any])

LISTED = 12


def output_options(command: F) -> F:
    target = click.Path(dir_okay=False, path_type=Path)
    command = click.option(
        "-o",
        "--output",
        type=target,
        metavar="FILE",
        help="Write to this file, whole or not at all, with mode 0600.",
    )(command)
    return json_option(
        click.option(
            "--markdown", is_flag=True, help="Print Markdown, with all recorded text fenced or escaped."
        )(command)
    )


@contextmanager
def open_output(path: Path | None) -> Iterator[TextIO]:
    """Yield standard output, or a file.

    A file appears whole or not at all, and only its owner can read it.
    """
    if path is None:
        yield sys.stdout
        return
    path = path.resolve() if path.is_file() else path
    with ExitStack() as stack:
        try:
            # A device or a pipe cannot be replaced.
            special = path.exists() and not path.is_file()
            stack.enter_context(noting_backup(path))
            file = stack.enter_context(
                path.open("wb") if special else replacing(path, durable=False, backup=True)
            )
        except OSError as error:
            raise click.UsageError(f"{path} cannot be written: {error.strerror}.") from error
        try:
            with open(file.fileno(), "w", encoding="utf-8", closefd=False) as text:
                yield text
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise TurnkeeperError.of("store_full", f"There is no room for {path}.") from error


def print_replay(
    replay: Replay,
    batches: Iterable[list[RebuiltEvent]],
    *,
    as_json: bool,
    markdown: bool,
    output: Path | None,
    next_command: Callable[[Summary], str | None] = lambda _: None,
) -> Summary:
    """Print a replay's events and summary.

    Under `--json` the summary goes to standard error, so that standard output has only events.
    """
    if as_json and markdown:
        raise click.UsageError("Choose one of --json and --markdown.")
    with open_output(output) as file:
        if as_json:
            encode = msgspec.json.Encoder().encode_lines
            for batch in batches:
                file.buffer.write(encode(batch))
                if output is None:
                    file.buffer.flush()
        elif markdown:
            page = Markdown(file, replay.collector.source)
            _show(batches, page.show, page.section)
            page.close(describe(replay.summary()))
        else:
            _print_transcript(file, replay, batches)
    summary = replay.summary()
    if as_json:
        click.echo(msgspec.json.encode(summary).decode(), err=True)
        return summary
    if output:
        note("\n".join([*describe(summary), f"Written to {output}."]))
    if command := next_command(summary):
        (click.echo if output is None and not markdown else note)(f"Next: {command}")
    return summary


def _print_transcript(file: IO[str], replay: Replay, batches: Iterable[list[RebuiltEvent]]) -> None:
    with open_screen(file) as screen:
        transcripts: dict[str | None, Transcript] = {}

        def show(event: RebuiltEvent) -> None:
            if event.identity not in transcripts:
                transcripts[event.identity] = Transcript(screen)
            transcripts[event.identity].show(event.as_event())
            if isinstance(tool := event.payload, p.ToolCompleted) and tool.status == NOT_FINISHED:
                screen.line(f"  {NOT_FINISHED}", "yellow")
            elif event.type == "turn.ended":
                del transcripts[event.identity]
                _print_turn_footer(screen, event)

        _show(batches, show, lambda identity: screen.line(f"== {identity} ==", "bold magenta"))
        summary = replay.summary()
        for line in describe(summary):
            screen.line(line, "dim" if summary.complete else "yellow")


def _print_turn_footer(screen: Screen, ended: RebuiltEvent) -> None:
    if ended.provenance.complete is False:
        screen.line(f"The record of turn {ended.provenance.turn} is incomplete.", "yellow")
    screen.line("")


def _show(
    batches: Iterable[list[RebuiltEvent]], show: Callable[[RebuiltEvent], None], head: Callable[[str], None]
) -> None:
    identity = None
    for event in merge_streamed(chain.from_iterable(batches)):
        if event.identity not in (None, identity):
            head(identity := event.identity or "")
        try:
            show(event)
        except (LookupError, TypeError, AttributeError, ValueError):
            # Payloads leave Codex's own structures unchecked, such as an approval's changes.
            note(f"The {event.type} event at {event.provenance.position} lacks its usual data.")


def _format_positions(passed: PassedOver) -> str:
    runs = [[at for _, at in run] for _, run in groupby(enumerate(passed.positions), lambda p: p[1] - p[0])]
    spans = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:LISTED]]
    more = len(runs) > LISTED or passed.count > len(passed.positions)
    return f"line{'' if passed.count == 1 else 's'} {', '.join(spans)}{', …' if more else ''}"


def describe(summary: Summary) -> list[str]:
    tokens = pluralize(summary.usage.total_tokens, "token") if summary.usage else "tokens unknown"
    facts = (summary.format, pluralize(summary.turns, "turn"), pluralize(summary.events, "event"), tokens)
    lines = [" · ".join((*facts, "complete" if summary.complete else "partial"))]
    lines += [f"Partial: {why}." for why in summary.partial[:LISTED]]
    for turn in summary.incomplete_turns[:LISTED]:
        whose = f" of {turn.identity}" if len(summary.identities) > 1 else ""
        lines.append(f"Turn {turn.turn}{whose} is incomplete: {turn.reason}.")
    if len(summary.incomplete_turns) > LISTED:
        lines.append(f"… and {len(summary.incomplete_turns) - LISTED:,} more incomplete turns.")
    for reason, passed in summary.passed_over.items():
        lines.append(
            f"Passed over, {reason.replace('_', ' ')}: {passed.count:,} ({_format_positions(passed)})."
        )
    return lines


def suggest_next_command(summary: Summary) -> str | None:
    """Return the command that a reader of this file is likely to want next."""
    identity = quote_for_shell(summary.identities[0]) if summary.identities else None
    piped = summary.source == "-"
    file = (
        "FILE"
        if piped
        else quote_for_shell(f"./{summary.source}" if summary.source[0] == "-" else summary.source)
    )
    if len(summary.identities) > 1:
        return f"turnkeeper replay {file} --session {identity}"
    if identity and summary.format in ("rollout", "exec"):
        return f"turnkeeper import {identity if piped or summary.format == 'exec' else file}"
    return f"turnkeeper replay {file} --json"
