"""Makes confluent-kafka's clients from the settings. Only here is that optional package imported."""

import logging
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.settings import Settings

if TYPE_CHECKING:
    from confluent_kafka import Consumer, KafkaError, Producer

# Below the outbox's lease, so that a publisher has given up before another takes over.
DELIVERY_SECONDS = 20

_PREFIX = "TURNKEEPER_KAFKA_"
_PASSED_THROUGH = tuple(f"{_PREFIX}{family}_" for family in ("SECURITY", "SASL", "SSL"))

# The promises of order and of no loss rest on these, so the user's options cannot change them.
_DELIVERY = {
    "acks": "all",
    "enable.idempotence": True,
    # After a message fails, none that follows it is written.
    "enable.gapless.guarantee": True,
    "max.in.flight.requests.per.connection": 1,
    "delivery.report.only.error": False,
    "message.timeout.ms": DELIVERY_SECONDS * 1000,
    # Below the timeout, so that a topic that does not exist is reported as that.
    "topic.metadata.propagation.max.ms": DELIVERY_SECONDS * 1000 // 4,
    # The outbox bounds what is queued.
    "queue.buffering.max.messages": 0,
}
_ALIASES = ("request.required.acks", "max.in.flight", "delivery.timeout.ms", "metadata.broker.list")

# Errors come through a callback. Left to itself, librdkafka would also write them to stderr.
_LIBRARY_LOG = logging.Logger("librdkafka")
_LIBRARY_LOG.addHandler(logging.NullHandler())

OnError = Callable[["KafkaError"], None]


def import_library() -> ModuleType:
    try:
        import confluent_kafka
    except ImportError as error:
        raise TurnkeeperError.of("extra_missing", "Kafka needs `pip install 'turnkeeper[kafka]'`.") from error
    return confluent_kafka


def _flatten(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield options by their dotted names. TOML reads `sasl.username = ...` as a table in a table."""
    for name, value in options.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def build_client_options(settings: Settings, environ: Mapping[str, str] = os.environ) -> dict[str, Any]:
    if not settings.kafka_brokers:
        hint = "Set TURNKEEPER_KAFKA_BROKERS, or `kafka_brokers` in config.toml."
        raise TurnkeeperError.of("settings_invalid", "No Kafka brokers are named.", hint=hint)
    if settings.kafka_frames_topic == settings.kafka_events_topic:
        raise TurnkeeperError.of("settings_invalid", "Frames and events need a Kafka topic each.")
    variables = {
        name.removeprefix(_PREFIX).lower().replace("_", "."): value
        for name, value in environ.items()
        if name.startswith(_PASSED_THROUGH) and value
    }
    given = {name: value for name, value in _flatten(settings.kafka_options) if name not in _ALIASES}
    return {
        "client.id": "turnkeeper",
        "reconnect.backoff.max.ms": 2000,
        **given,
        **variables,
        "bootstrap.servers": settings.kafka_brokers,
    }


def new_producer(options: Mapping[str, Any], on_error: OnError) -> "Producer":
    # Java's partitioner, so that other producers' messages for a session land beside ours.
    config = {"partitioner": "murmur2_random", **options, **_DELIVERY, "error_cb": on_error}
    producer: Producer = _make_client("Producer", config)
    return producer


def new_consumer(options: Mapping[str, Any], on_error: OnError) -> "Consumer":
    """Make a consumer in a group of its own, which commits nothing, so no other reader's position moves."""
    throwaway = {
        "group.id": f"turnkeeper-reader-{secrets.token_hex(8)}",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "allow.auto.create.topics": False,
        "auto.offset.reset": "earliest",
    }
    tuning = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
    consumer: Consumer = _make_client("Consumer", {**tuning, **options, **throwaway, "error_cb": on_error})
    return consumer


def _make_client(kind: str, config: dict[str, Any]) -> Any:
    kafka = import_library()
    try:
        return getattr(kafka, kind)({**config, "logger": _LIBRARY_LOG})
    except kafka.KafkaException as error:
        raise TurnkeeperError.of("settings_invalid", f"Kafka: {error.args[0].str()}") from error
    except (TypeError, ValueError) as error:
        raise TurnkeeperError.of("settings_invalid", f"Kafka: {error}") from error
