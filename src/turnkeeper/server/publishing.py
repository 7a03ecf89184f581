"""The server's side of Kafka: its publisher, if brokers are named, and the publisher's lag."""

import time

from prometheus_client import CollectorRegistry, Gauge

from turnkeeper.api.admin import KafkaStatus
from turnkeeper.kafka.publisher import Publisher
from turnkeeper.runtime.context import Storage
from turnkeeper.store.outbox import Outbox

_GAUGES = {
    "lag": ("turnkeeper_kafka_lag_records", "Journal records that no broker has acknowledged"),
    "oldest_seconds": ("turnkeeper_kafka_lag_seconds", "The age of the oldest of them"),
}


class Publishing:
    def __init__(self, storage: Storage, registry: CollectorRegistry) -> None:
        settings = self._settings = storage.settings
        self._outbox = Outbox(storage.database)
        self._publisher = Publisher(settings, storage.journal) if settings.kafka_brokers else None
        wanted = _GAUGES if self._publisher else {}
        self._gauges = {field: Gauge(*described, registry=registry) for field, described in wanted.items()}

    async def run(self) -> None:
        if self._publisher:
            await self._publisher.run()

    async def catch_up(self, seconds: float) -> None:
        if self._publisher:
            await self._publisher.catch_up(seconds)

    async def status(self) -> KafkaStatus:
        """Return how far publishing has come, and bring the metrics up to date."""
        frames = self._settings.kafka_frames_topic
        events = self._settings.kafka_events_topic
        if self._publisher is None:
            return KafkaStatus(enabled=False, frames_topic=frames, events_topic=events)
        lag = await self._outbox.lag()
        status = KafkaStatus(
            enabled=True,
            frames_topic=frames,
            events_topic=events,
            lag=lag.records,
            sessions_behind=lag.sessions,
            oldest_seconds=None if lag.since is None else max(time.time() - lag.since, 0),
            error=self._publisher.error if lag.records else None,
        )
        for field, gauge in self._gauges.items():
            gauge.set(getattr(status, field) or 0)
        return status
