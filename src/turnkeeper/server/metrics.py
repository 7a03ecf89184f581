"""Prometheus metrics, and a log line for each step of a turn."""

import logging

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from turnkeeper.api import payloads as p
from turnkeeper.store.commits import Commit

log = logging.getLogger("turnkeeper.turns")


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.sessions = Gauge("turnkeeper_sessions", "Sessions, by state", ["state"], registry=registry)
        self.readers = Gauge("turnkeeper_readers", "Open event streams", registry=registry)
        self.responses = Counter("turnkeeper_responses", "HTTP responses", ["status"], registry=registry)
        self._turns = Counter("turnkeeper_turns", "Turns that ended", ["status", "code"], registry=registry)
        self._tokens = Counter("turnkeeper_tokens", "Tokens of ended turns", ["kind"], registry=registry)
        self._events = Counter("turnkeeper_events", "Events journaled", registry=registry)
        self._commits = Counter("turnkeeper_commits", "Commits to journals", registry=registry)

    def observe(self, commit: Commit) -> None:
        self._commits.inc()
        self._events.inc(len(commit.events))
        for event in commit.notable:
            payload = event.payload
            running = commit.state.turn
            own_trace = payload.trace_id if isinstance(payload, p.TurnQueued | p.TurnEnded) else None
            trace_id = own_trace or (running.queued.trace_id if running else None)
            fields = {"session_id": event.session_id, "turn_id": event.turn_id, "trace_id": trace_id}
            if isinstance(payload, p.TurnEnded):
                fields |= {"status": payload.status, "code": payload.error.code if payload.error else ""}
                self._turns.labels(fields["status"], fields["code"]).inc()
                if usage := payload.usage:
                    self._tokens.labels("input").inc(usage.input_tokens)
                    self._tokens.labels("output").inc(usage.output_tokens)
            log.info(event.type, extra=fields)
