"""Codex's rollout files, of every age.

The oldest hold only the model's items. Later ones wrap each in an envelope and add events, which
repeat the messages; later still, events mark where turns begin and end.
"""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from turnkeeper.codex.rollouts import Envelope
from turnkeeper.replay.collector import EventCollector
from turnkeeper.replay.formats.thread_log import QUIET, ThreadLog
from turnkeeper.replay.times import parse_time
from turnkeeper.replay.turn_builder import TurnBuilder

_ENVELOPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")


class HistoryBase(Struct):
    thread_id: str
    end_byte_offset: int


class SessionMeta(Struct):
    id: str
    timestamp: Any = None
    cwd: str | None = None
    cli_version: str | None = None
    model_provider: str | None = None
    source: Any = None
    history_mode: str | None = None
    history_base: HistoryBase | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None

    @property
    def is_subagent(self) -> bool:
        return isinstance(self.source, dict) and "subagent" in self.source

    @property
    def parent(self) -> object:
        """The thread that started a sub-agent. Older rollouts name it only within `source`."""
        place = self.source
        for key in ("subagent", "thread_spawn", "parent_thread_id"):
            place = place.get(key) if isinstance(place, dict) else None
        return self.parent_thread_id or place


class _Line(Envelope):
    payload: Raw = Raw()
    # Of the oldest rollouts.
    id: Any = None
    record_type: str = ""


_decode_line = msgspec.json.Decoder(_Line).decode


def parse_session_meta(line: bytes) -> SessionMeta | None:
    """Return what a rollout's first line says; None for any other line."""
    return _extract_meta(_decode_line(line), line)


def _extract_meta(entry: _Line, line: bytes) -> SessionMeta | None:
    if entry.type == "session_meta" or (not entry.type and entry.id and entry.timestamp):
        return msgspec.json.decode(entry.payload or line, type=SessionMeta)
    return None


class Rollout:
    name = "rollout"

    def __init__(self, collector: EventCollector, thread_id: str | None = None) -> None:
        """With `thread_id`, all lines are that thread's: a fork's follow those of its ancestors."""
        self._collector = collector
        self._pinned = thread_id
        self._thread: ThreadLog | None = None
        self._ancestors: set[str | None] = set()
        self._ordinal: int | None = None

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        kind = line.get("type")
        return (
            (kind in _ENVELOPES and "payload" in line)
            or line.keys() >= {"id", "timestamp", "instructions"}
            or line.get("record_type") == "state"
        )

    def take(self, line: bytes) -> None:
        entry = _decode_line(line)
        collector = self._collector
        meta = _extract_meta(entry, line)
        kind = entry.type or entry.record_type
        if not (meta or kind):
            collector.pass_over("unknown_record")
            return
        collector.time = parse_time(entry.timestamp)
        if meta:
            self._begin(meta)
        else:
            self._thread = self._thread or ThreadLog(TurnBuilder(collector, self._pinned))
            if entry.ordinal and self._ordinal is not None and entry.ordinal > self._ordinal + 1:
                self._thread.builder.reducer.gap("some of the rollout's numbered lines are missing")
            wrapped = bool(entry.payload) or kind in QUIET
            if not self._thread.take(kind if wrapped else "response_item", entry.payload or Raw(line)):
                collector.pass_over("unknown_record")
        self._ordinal = entry.ordinal

    def finish(self) -> None:
        if self._thread:
            self._thread.finish()

    def _begin(self, meta: SessionMeta) -> None:
        # An older fork begins with a copy of its parent's rollout, first line and all.
        if self._thread is None or not (self._pinned or meta.id in self._ancestors):
            self.finish()
            self._thread = ThreadLog(TurnBuilder(self._collector, self._pinned or meta.id))
            self._ancestors = {meta.id}
            if meta.history_base and not self._pinned:
                parent = meta.history_base.thread_id
                self._thread.builder.notice("forked", f"The earlier turns are in the rollout of {parent}.")
        self._ancestors |= {meta.forked_from_id, meta.parent_thread_id}
        builder = self._thread.builder
        builder.version = builder.version or meta.cli_version
        self._thread.events_suffice = meta.history_mode == "paginated"
