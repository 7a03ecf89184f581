"""Sends messages, and says which of them the broker has acknowledged."""

import contextlib
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from turnkeeper.kafka.clients import import_library, new_producer
from turnkeeper.kafka.messages import OVERHEAD, Message, split_to_fit

if TYPE_CHECKING:
    from confluent_kafka import KafkaError, Producer
    from confluent_kafka import Message as KafkaMessage

# librdkafka's default, which is just under a broker's.
DEFAULT_LIMIT = 1_000_000
SMALLEST_LIMIT = 2 * OVERHEAD


class Sender:
    """A Kafka producer that waits for acknowledgements.

    One thread uses it at a time. Another may only call `abandon`, or read `error`.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._kafka = import_library()
        self._options = options
        # Why the latest messages were not delivered, or have not been yet.
        self.error: str | None = None
        self._too_large = False
        self._abandoned = threading.Event()
        # Made at once, so that a wrong option is refused at the start.
        self._producer: Producer | None = new_producer(options, self._note)
        self._limit = max(int(options.get("message.max.bytes", DEFAULT_LIMIT)), SMALLEST_LIMIT)

    def send(self, groups: Sequence[Sequence[Message]]) -> list[bool]:
        """Send groups of messages, and return for each whether all of it was delivered. It blocks."""
        delivered = self._attempt(groups)
        # A broker's limit can be lower than ours, and we may not be allowed to ask for it.
        while self._too_large and self._limit > SMALLEST_LIMIT:
            self._limit = max(self._limit // 2, SMALLEST_LIMIT)
            delivered = self._attempt(groups)
        return delivered

    def idle(self) -> None:
        """Serve callbacks, which would pile up."""
        try:
            if self._producer is not None:
                self._producer.poll(0)
        except self._kafka.KafkaException:
            self.close()
        self.error = None

    def abandon(self) -> None:
        self._abandoned.set()

    def close(self) -> None:
        """Close the producer, and drop what is unsent."""
        producer, self._producer = self._producer, None
        if producer is not None:
            # It waits for the library's threads, so that the report with the cause has been queued.
            producer.purge()
            # A fatal error, which is why it is being closed, is raised by the next call that polls.
            with contextlib.suppress(self._kafka.KafkaException):
                producer.poll(0)
            with contextlib.suppress(self._kafka.KafkaException):
                producer.close()

    def _attempt(self, groups: Sequence[Sequence[Message]]) -> list[bool]:
        self._too_large = False
        if self._producer is None:
            # The limit is on a batch of messages too.
            self._producer = new_producer({**self._options, "message.max.bytes": self._limit}, self._note)
        producer = self._producer
        sized = [
            [part for message in group for part in split_to_fit(message, self._limit)] for group in groups
        ]
        awaited = [len(group) for group in sized]
        failed = False

        def on_report(index: int, error: "KafkaError | None", message: "KafkaMessage") -> None:
            nonlocal failed
            if error is None:
                awaited[index] -= 1
            elif not failed or self._is_too_large(error):
                failed = True
                self._note(error, f"{message.topic()}: ")

        try:
            for index, group in enumerate(sized):
                report = partial(on_report, index)
                for topic, session_id, schema, number, value in group:
                    headers: Any = [("schema", schema), ("number", "" if number is None else str(number))]
                    producer.produce(topic, value, session_id, on_delivery=report, headers=headers)
            while producer.flush(0.1) and not (failed or self._abandoned.is_set()):
                pass
        except self._kafka.KafkaException as error:
            self._note(error.args[0])
        except BufferError as error:
            self.error = str(error)
        if any(awaited):
            # After a failure a gapless producer takes nothing more.
            self.close()
        else:
            self.error = None
        return [not count for count in awaited]

    def _is_too_large(self, error: "KafkaError") -> bool:
        codes = self._kafka.KafkaError
        return error.code() in (codes.MSG_SIZE_TOO_LARGE, codes.RECORD_LIST_TOO_LARGE)

    def _note(self, error: "KafkaError", place: str = "") -> None:
        codes = self._kafka.KafkaError
        self._too_large |= self._is_too_large(error)
        # These only follow from an earlier error, which says more.
        effects = (codes._ALL_BROKERS_DOWN, codes._MSG_TIMED_OUT, codes._PURGE_QUEUE, codes._PURGE_INFLIGHT)
        if self.error is None or error.code() not in effects:
            self.error = place + error.str()
