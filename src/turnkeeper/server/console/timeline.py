"""Where a turn's time went, and the list of its events."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from heapq import nlargest
from itertools import pairwise
from typing import Literal, get_args

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event
from turnkeeper.api.sessions import Turn
from turnkeeper.formatting import name_agent
from turnkeeper.journal.records import RECEIVED, Record
from turnkeeper.runners.base import traits_of
from turnkeeper.runtime.context import Storage
from turnkeeper.server.console.conversation import STREAMED

# A moment that several spans cover is counted for the one that comes first here.
Kind = Literal["queue", "limit", "approval", "tool", "retry", "start", "model"]
KINDS: tuple[Kind, ...] = get_args(Kind)

DELTAS_PER_ENTRY = 50
SUMMARY_LENGTH = 160
_SUMMARY_FIELDS = ("title", "action", "summary", "message", "text", "input", "decision", "status", "reason")
_SIGNS_OF_THE_MODEL = ("message.", "reasoning.", "tool.started", "plan.", "usage", "retrying")


@dataclass
class Span:
    kind: Kind
    label: str
    start: float
    # None while it lasts.
    end: float | None = None

    @property
    def length(self) -> float:
        return (self.end or self.start) - self.start


@dataclass
class Entry:
    """One event, or a run of deltas of one item."""

    seq: int
    type: str
    item_id: str | None
    time: float
    summary: str
    count: int = 1


@dataclass(frozen=True)
class Timeline:
    start: float
    length: float
    spans: list[Span]
    # Seconds by kind. They add up to `length`.
    totals: dict[Kind, float]
    entries: list[Entry]

    def longest(self, count: int) -> list[Span]:
        """Return the longest spans, in the order in which they began."""
        kept = set(map(id, nlargest(count, self.spans, key=lambda span: span.length)))
        return [span for span in self.spans if id(span) in kept]


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


@dataclass
class Tracer:
    """Builds a timeline from a turn's events, given in order."""

    spans: list[Span] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    _open: dict[str, Span] = field(default_factory=dict)

    def see(self, event: Event) -> None:
        now = _seconds(event.time)
        self._list(event, now)
        retry = f"retry {event.agent}"
        if event.type.startswith(_SIGNS_OF_THE_MODEL):
            self._end(retry, now)
        if event.type in STREAMED:
            return
        match payload := event.payload:
            case p.TurnQueued():
                self._begin("queue", Span("queue", "In the queue", now))
            case p.TurnStarted():
                self._end("queue", now)
            case p.ToolStarted():
                self._begin(f"tool {payload.item_id}", Span("tool", payload.title, now))
            case p.ToolCompleted():
                self._end(f"tool {payload.item_id}", now)
            # A call by the agent is a tool's span already.
            case p.ActionStarted() if payload.via != "codex":
                self._begin(f"action {payload.id}", Span("tool", payload.action, now))
            case p.ActionCompleted():
                self._end(f"action {payload.id}", now)
            case p.ApprovalRequested():
                self._begin(
                    f"approval {payload.id}", Span("approval", payload.command or payload.summary, now)
                )
            case p.ApprovalResolved():
                self._end(f"approval {payload.id}", now)
            case p.LimitReached():
                self._begin("limit", Span("limit", "Waiting for the usage limit", now))
            case p.LimitReset():
                self._end("limit", now)
            case p.Retrying():
                self._begin(retry, Span("retry", payload.message, now))

    def timeline(self, turn: Turn, agent_began: float | None, now: float) -> Timeline:
        """Return the finished timeline. `agent_began` is when the agent took the turn up, if it did."""
        start = _seconds(turn.created_at)
        end = max(_seconds(turn.ended_at) if turn.ended_at else now, start)
        spans = list(self.spans)
        traits = traits_of(turn.runner.name)
        if turn.started_at and traits.needs_process:
            spans.append(
                Span(
                    "start",
                    f"Starting {name_agent(turn.runner.name)}",
                    _seconds(turn.started_at),
                    agent_began,
                )
            )
        elif turn.started_at and not traits.spends_tokens:
            spans.append(Span("tool", f"The {turn.runner.name} runner", _seconds(turn.started_at)))
        for span in spans:
            span.start = min(max(span.start, start), end)
            span.end = end if span.end is None else min(max(span.end, span.start), end)
        totals, gaps = _apportion(spans, start, end)
        spans = sorted(spans + gaps, key=lambda span: span.start)
        return Timeline(start, end - start, spans, totals, self.entries)

    def _begin(self, key: str, span: Span) -> None:
        self._open[key] = span
        self.spans.append(span)

    def _end(self, key: str, now: float) -> None:
        if span := self._open.pop(key, None):
            span.end = now

    def _list(self, event: Event, now: float) -> None:
        data = event.data
        last = self.entries[-1] if self.entries else None
        summary = next((str(data[name]) for name in _SUMMARY_FIELDS if data.get(name)), "")
        follows = last and (last.type, last.item_id, last.seq + last.count) == (
            event.type,
            event.item_id,
            event.seq,
        )
        if last and follows and event.type in STREAMED and last.count < DELTAS_PER_ENTRY:
            last.count = last.count + 1
            last.summary = (last.summary + summary)[:SUMMARY_LENGTH]
        else:
            self.entries.append(Entry(event.seq, event.type, event.item_id, now, summary[:SUMMARY_LENGTH]))


def _apportion(spans: list[Span], start: float, end: float) -> tuple[dict[Kind, float], list[Span]]:
    """Return seconds by kind, and the gaps that no span covers: in those, the agent awaited the model."""
    edges: list[tuple[float, Kind, int]] = [(start, "model", 1), (end, "model", 0)]
    for span in spans:
        edges += [(span.start, span.kind, 1), (span.end or end, span.kind, -1)]
    totals = dict.fromkeys(KINDS, 0.0)
    gaps = []
    active: Counter[Kind] = Counter()
    for (moment, kind, step), (until, _, _) in pairwise(sorted(edges)):
        active[kind] += step
        if until > moment:
            owner = next(kind for kind in KINDS if active[kind] > 0)
            totals[owner] += until - moment
            if owner == "model":
                gaps.append(Span("model", "Model", moment, until))
    return totals, gaps


async def read_timeline(rt: Storage, turn: Turn) -> Timeline:
    tracer = Tracer()
    started = None
    answered = None
    async for event in rt.journal.events(turn.session_id, turn.seq - 1):
        if event.turn_id == turn.id:
            tracer.see(event)
            if event.type == "turn.started":
                started = event
            elif answered is None and event.type.startswith((*_SIGNS_OF_THE_MODEL, "turn.ended")):
                answered = event
        if event.seq == turn.ended_seq:
            break
    began = await _find_agent_start(rt, started, answered) if started else None
    return await asyncio.to_thread(tracer.timeline, turn, began, time.time())


def _marks_start(record: Record) -> bool:
    # An ACP agent does not announce a turn.
    return (b'"turn/started"' if record.startswith(RECEIVED) else b'"session/prompt"') in record


async def _find_agent_start(rt: Storage, started: Event, answered: Event | None) -> float | None:
    """Find when the agent took the turn up.

    No event marks it, so it is looked for among the frames before the first answer.
    """
    async for batch in rt.journal.batches(started.session_id, started.record - 1):
        records = batch.records()[max(started.record - batch.first_record, 0) :]
        found = any(map(_marks_start, records))
        if found or (answered and batch.last_record >= answered.record):
            return batch.time
    return None
