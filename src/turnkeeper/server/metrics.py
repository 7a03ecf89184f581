"""Prometheus metrics, and a log line for each step of a turn."""

import logging

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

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
            data = event.data
            running = commit.state.turn
            trace_id = data.get("trace_id") or (running.queued.trace_id if running else None)
            fields = {"session_id": event.session_id, "turn_id": event.turn_id, "trace_id": trace_id}
            if event.type == "turn.ended":
                fields |= {"status": data["status"], "code": data["error"]["code"] if data["error"] else ""}
                self._turns.labels(fields["status"], fields["code"]).inc()
                for kind in ("input", "output"):
                    self._tokens.labels(kind).inc(data["usage"][f"{kind}_tokens"])
            log.info(event.type, extra=fields)
