"""Reads a topic within limits, and says when a limit cut it short."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.kafka.clients import import_library, new_consumer
from turnkeeper.kafka.messages import Joiner

if TYPE_CHECKING:
    from confluent_kafka import KafkaError

CONNECT_SECONDS = 10


class Received(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes


class Reader:
    def __init__(self, options: Mapping[str, Any], topic: str) -> None:
        self._kafka = import_library()
        self.topic = topic
        self._last_error = ""
        self._consumer = new_consumer(options, self._note)
        # Why what was read is not all that the topic has.
        self.shortfalls: list[str] = []

    def read(
        self,
        *,
        session: str | None = None,
        count: int | None = None,
        seconds: float | None = None,
        last: int | None = None,
        follow: bool = False,
    ) -> Iterator[Received]:
        """Yield whole messages, up to where the topic ended as reading began unless `follow`.

        `count` counts only those of `session`. `last` starts that far from each partition's end.
        """
        deadline = time.monotonic() + (seconds or float("inf"))
        joiner = Joiner()
        taken = 0
        wanted = session.encode(errors="replace") if session else None
        try:
            ends = self._assign(min(seconds or CONNECT_SECONDS, CONNECT_SECONDS), last)
            for received in self._poll(ends, deadline, follow):
                if (wanted and received.key != wanted) or (value := joiner.take(received.value)) is None:
                    continue
                if taken == count:
                    self.shortfalls.append(f"the limit of {count:,} messages was reached")
                    return
                yield received._replace(value=value)
                taken += 1
                if follow and taken == count:
                    return
        except self._kafka.KafkaException as error:
            raise self._unavailable(error.args[0].str()) from error
        if joiner.unfinished:
            self.shortfalls.append(f"parts of {joiner.unfinished:,} large messages are missing")

    def close(self) -> None:
        try:
            self._consumer.unassign()
        finally:
            self._consumer.close()

    def _assign(self, timeout: float, last: int | None) -> dict[int, int]:
        """Start on every partition. Return the end of each that has something to read."""
        described = self._consumer.list_topics(self.topic, timeout).topics[self.topic]
        if (error := described.error) is not None:
            if error.code() == self._kafka.KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise TurnkeeperError.of("topic_not_found", f"There is no topic {self.topic}.")
            raise self._unavailable(error.str())
        starts = []
        ends = {}
        for number in described.partitions:
            place = self._kafka.TopicPartition(self.topic, number)
            low, high = self._consumer.get_watermark_offsets(place, timeout)
            place.offset = low if last is None else max(low, high - last)
            starts.append(place)
            if place.offset < high:
                ends[number] = high
        self._consumer.assign(starts)
        return ends

    def _poll(self, ends: dict[int, int], deadline: float, follow: bool) -> Iterator[Received]:
        heard_at = time.monotonic()
        while follow or ends:
            if time.monotonic() > deadline:
                self.shortfalls += [] if follow else ["the time limit was reached"]
                return
            message = self._consumer.poll(0.1)
            if message is None:
                if not follow and time.monotonic() - heard_at > 3 * CONNECT_SECONDS:
                    raise self._unavailable("The broker stopped answering.")
                continue
            partition = message.partition() or 0
            offset = message.offset() or 0
            if (error := message.error()) is None:
                if follow or partition in ends:
                    yield Received(offset, message.key(), message.value() or b"")
                if offset + 1 >= ends.get(partition, 0):
                    ends.pop(partition, None)
            elif error.code() == self._kafka.KafkaError._PARTITION_EOF:
                ends.pop(partition, None)
            else:
                raise self._unavailable(error.str())
            heard_at = time.monotonic()

    def _note(self, error: "KafkaError") -> None:
        if error.code() != self._kafka.KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()

    def _unavailable(self, reason: str) -> TurnkeeperError:
        # The callback has the cause, such as a wrong password, and is called only by a poll.
        self._consumer.poll(0)
        return TurnkeeperError.of("kafka_unavailable", f"{self.topic}: {reason} {self._last_error}".strip())


@contextmanager
def open_reader(options: Mapping[str, Any], topic: str) -> Iterator[Reader]:
    reader = Reader(options, topic)
    try:
        yield reader
    finally:
        reader.close()
