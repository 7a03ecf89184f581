import contextlib
import re
import sys
from pathlib import Path

import click
import msgspec

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.api.replay import Selection, Summary
from turnkeeper.cli.flags import SECONDS
from turnkeeper.cli.output import json_option, note, quote_for_shell, shorten_to_line
from turnkeeper.cli.replaying import output_options, print_replay
from turnkeeper.replay.rebuild import Replay
from turnkeeper.settings import TOPIC_PATTERN, load_settings

COUNT = click.IntRange(min=1)


class _MessageSummary(msgspec.Struct):
    """What a frame's or an event's message says, for one line of a terminal."""

    session_id: str
    record: int | None
    seq: int | None = None
    kind: str | None = None
    type: str | None = None
    frame: msgspec.Raw = msgspec.Raw()
    data: msgspec.Raw = msgspec.Raw()
    text: str = ""


def _validate_topic(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.match(TOPIC_PATTERN, name):
        raise click.BadParameter("a topic's name has only letters, digits, '.', '_' and '-'")
    return name


def _format_message(value: bytes) -> str:
    try:
        gist = msgspec.json.decode(value, type=_MessageSummary)
    except UNREADABLE:
        return shorten_to_line(value.decode(errors="replace"), 160)
    body = bytes(gist.frame or gist.data).decode(errors="replace") or gist.text
    return shorten_to_line(
        f"{gist.session_id} {gist.seq or gist.record} {gist.type or gist.kind} {body}", 160
    )


def _to_json_line(value: bytes) -> bytes:
    try:
        # Compact, so that what another producer wrote over several lines is one.
        return msgspec.json.format(value.decode(), indent=-1).encode()
    except UNREADABLE:
        return msgspec.json.encode({"text": value.decode(errors="replace")})


@click.group("kafka")
def command() -> None:
    """Read what was published to Kafka. No server is started."""


@command.command("tail")
@click.option(
    "--topic", default="events", callback=_validate_topic, help="events (default), frames, debug or a name."
)
@click.option("--session", metavar="ID", help="Only this session.")
@click.option("-f", "--follow", is_flag=True, help="Wait for new messages.")
@click.option("--last", type=click.IntRange(min=0), metavar="N", help="Start N before each partition's end.")
@click.option("-n", "--limit", type=COUNT, help="Stop after so many messages.")
@click.option("--timeout", type=SECONDS, metavar="SECONDS", help="Stop after so long.")
@json_option
def tail(
    topic: str,
    session: str | None,
    follow: bool,
    last: int | None,
    limit: int | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Print a topic's messages, from its start to its present end."""
    from turnkeeper.kafka.clients import build_client_options
    from turnkeeper.kafka.reader import open_reader

    settings = load_settings()
    if topic in ("events", "frames", "debug"):
        topic = getattr(settings, f"kafka_{topic}_topic")
    with open_reader(build_client_options(settings), topic) as reader, contextlib.suppress(KeyboardInterrupt):
        for received in reader.read(session=session, count=limit, seconds=timeout, last=last, follow=follow):
            line = _to_json_line(received.value) if as_json else _format_message(received.value).encode()
            sys.stdout.buffer.write(line + b"\n")
            if follow:
                sys.stdout.buffer.flush()
    for why in reader.shortfalls:
        note(f"Partial: {why}.")


@command.command("replay")
@click.option("--session", metavar="ID", help="The session's id.")
@click.option("--trace", metavar="ID", help="The turns with this trace id.")
@click.option("--turn", metavar="ID|NUMBER", help="One turn of the session.")
@click.option(
    "-n",
    "--limit",
    type=COUNT,
    default=1_000_000,
    show_default=True,
    help="Messages to read; with --session, of that session.",
)
@click.option("--timeout", type=SECONDS, default=60, show_default=True, help="Seconds to read for.")
@click.option("--publish", is_flag=True, help="Also send the rebuilt events to the debug topic.")
@click.option(
    "--to", metavar="TOPIC", callback=_validate_topic, help="Another debug topic; never a live one."
)
@output_options
def replay(
    session: str | None,
    trace: str | None,
    turn: str | None,
    limit: int,
    timeout: float,
    publish: bool,
    to: str | None,
    as_json: bool,
    markdown: bool,
    output: Path | None,
) -> None:
    """Rebuild a session's events from the frames topic."""
    from turnkeeper.kafka import rebuilding
    from turnkeeper.kafka.clients import build_client_options
    from turnkeeper.kafka.reader import open_reader

    if not (session or trace):
        raise click.UsageError("Give --session or --trace.")
    if to and not publish:
        raise click.UsageError("--to needs --publish.")
    settings = load_settings()
    options = build_client_options(settings)
    target = to or settings.kafka_debug_topic
    if publish:
        rebuilding.require_not_live(settings, options, target)

    def next_command(summary: Summary) -> str:
        if publish:
            return f"turnkeeper kafka tail --topic {target}"
        return (
            f"turnkeeper kafka tail --topic frames --session {quote_for_shell(summary.identities[0])} --json"
        )

    run = Replay(f"kafka:{settings.kafka_frames_topic}", Selection(session, turn, trace))
    with contextlib.ExitStack() as stack:
        reader = stack.enter_context(open_reader(options, settings.kafka_frames_topic))
        batches = rebuilding.rebuild_events(reader, run, count=limit, seconds=timeout)
        if publish:
            batches = stack.enter_context(
                contextlib.closing(rebuilding.publish_batches(batches, options, target))
            )
        print_replay(
            run, batches, as_json=as_json, markdown=markdown, output=output, next_command=next_command
        )
