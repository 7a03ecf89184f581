"""Rebuilds events from the frames topic, and sends them to a topic that no live consumer reads."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from typing import Any

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.replay import RebuiltEvent
from turnkeeper.kafka import messages
from turnkeeper.kafka.reader import CONNECT_SECONDS, Reader, open_reader
from turnkeeper.kafka.sender import Sender
from turnkeeper.replay.rebuild import Replay
from turnkeeper.settings import Settings

Batches = Iterable[list[RebuiltEvent]]

# How many of each partition's latest messages are looked at, to see whether a topic is live.
SAMPLE = 20
_LIVE = tuple(messages.add_schema(schema, b"{") for schema in (messages.FRAME_SCHEMA, messages.EVENT_SCHEMA))


def rebuild_events(reader: Reader, replay: Replay, *, count: int, seconds: float) -> Batches:
    """Yield the events that a topic's frames give.

    An event's position is the offset of the message that caused it.
    """
    session = replay.collector.selection.session
    found = reader.read(session=session, count=count, seconds=seconds)
    yield from replay.feed((received.offset, received.value) for received in found)
    for why in reader.shortfalls:
        replay.cut_short(why)
    try:
        yield replay.finish()
    except TurnkeeperError as error:
        if reader.shortfalls:
            detail = f"Nothing matched before reading stopped: {reader.shortfalls[0]}."
            raise TurnkeeperError.of("kafka_limit_reached", detail) from error
        if error.code == "format_unknown":
            detail = f"{reader.topic} has no frames{f' of {session!r}' if session else ''}."
            hint = "Give the session's id, not its name; `turnkeeper show NAME` has it."
            raise TurnkeeperError.of("session_not_found", detail, hint=hint) from error
        raise


def require_not_live(settings: Settings, options: Mapping[str, Any], topic: str) -> None:
    """Refuse a topic that live consumers read.

    Consumers of a live topic would take rebuilt events for new ones, and act twice.
    """
    usual = Settings(home=settings.home)
    live = [name for each in (settings, usual) for name in (each.kafka_frames_topic, each.kafka_events_topic)]
    if topic in live:
        raise TurnkeeperError.of("live_topic", f"{topic} is a live topic.")
    # The server may have other settings than this shell.
    with open_reader(options, topic) as reader:
        try:
            in_use = any(
                seen.value.startswith(_LIVE) for seen in reader.read(last=SAMPLE, seconds=CONNECT_SECONDS)
            )
        except TurnkeeperError as error:
            if error.code == "topic_not_found":
                return
            raise
    if in_use:
        raise TurnkeeperError.of("live_topic", f"{topic} holds live frames or events.")


def publish_batches(
    batches: Batches, options: Mapping[str, Any], topic: str
) -> Generator[list[RebuiltEvent]]:
    """Publish the batches, and yield each once the broker has it."""
    with closing(Sender(options)) as sender:
        for batch in batches:
            if batch and not all(sender.send([[_message(topic, event) for event in batch]])):
                raise TurnkeeperError.of("kafka_unavailable", str(sender.error))
            yield batch


def _message(topic: str, event: RebuiltEvent) -> messages.Message:
    value = messages.add_schema(messages.REBUILT_SCHEMA, msgspec.json.encode(event))
    return messages.Message(topic, event.identity or "", messages.REBUILT_SCHEMA, event.seq, value)
