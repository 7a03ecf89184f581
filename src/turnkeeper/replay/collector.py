"""Where adapters put journal records: a run of the reducer for each session, and their totals."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.events import collect_reply_text, format_timestamp
from turnkeeper.api.replay import IncompleteTurn, PassedOver, Provenance, Reason, RebuiltEvent, Selection
from turnkeeper.api.sessions import Usage
from turnkeeper.journal.codex.frames import Scoped
from turnkeeper.journal.codex.notifications import on_decoded
from turnkeeper.journal.decisions import Decision
from turnkeeper.journal.records import Record, received_record, to_record
from turnkeeper.journal.reducer.decisions import on_decision
from turnkeeper.journal.reducer.reduce import reduce_one
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import State

LISTED_POSITIONS = 1000
# The reducer needs an id for every turn. One that we had to make up is never shown.
UNNAMED = "unnamed-"

INCOMPLETE = "record_incomplete"
NO_START = "its start is not in the source"
NO_END = "its end is not in the source"
DAMAGED = "a part of it is damaged or missing"

_BOOKED = frozenset(
    {
        "notice",
        "turn.queued",
        "turn.started",
        "turn.ended",
        "usage",
        "approval.requested",
        "approval.resolved",
    }
)

# Hears of each record before the reducer does, with its time if the source has one.
Tap = Callable[[Record, float | None], None]


@dataclass(slots=True)
class TurnAccount:
    id: str | None
    number: int
    selected: bool
    started_at: int
    flaw: str | None = None
    complete: bool | None = None
    usage: Usage | None = None
    # Its events that wait to be told whether it is complete.
    held: list[RebuiltEvent] = field(default_factory=list)


@dataclass(slots=True)
class Totals:
    """The totals of the threads that are closed, so that a file of many holds only the open ones."""

    # How many turns each session or thread has had, selected or not.
    numbered: dict[str | None, int] = field(default_factory=dict)
    with_selected_turns: dict[str | None, None] = field(default_factory=dict)
    turns: int = 0
    usage: Usage | None = None
    incomplete: list[IncompleteTurn] = field(default_factory=list)

    def add(self, identity: str | None, turn: TurnAccount) -> None:
        self.with_selected_turns[identity] = None
        self.turns += 1
        if turn.usage:
            self.usage = self.usage + turn.usage if self.usage else turn.usage
        if turn.flaw:
            self.incomplete.append(IncompleteTurn(identity, turn.number, turn.id, turn.flaw))


class EventCollector:
    """Collects the rebuilt events of one source, and notes what could not be read."""

    def __init__(self, source: str, selection: Selection, tap: Tap | None = None) -> None:
        self.source = source
        self.selection = selection
        self.tap = tap
        self.format = ""
        # Of the line being read. Adapters set the time.
        self.position = 0
        self.time: float | None = None
        # Those that are open, in the order of their beginning.
        self.reducers: dict[ThreadReducer, None] = {}
        self.totals = Totals()
        self.held: list[RebuiltEvent] = []
        self.holding: list[TurnAccount] = []
        # Of the selection.
        self.open_turns = 0
        # Whether every held event has its verdict.
        self.settled = False
        self.damaged_at = -1
        self.partial: dict[str, None] = {}
        self.passed_over: dict[Reason, PassedOver] = {}

    def pass_over(self, reason: Reason) -> None:
        passed = self.passed_over.setdefault(reason, PassedOver())
        passed.count += 1
        if len(passed.positions) < LISTED_POSITIONS:
            passed.positions.append(self.position)

    def bad_line(self) -> None:
        """Note that a record is lost here, so no turn that spans this place is complete."""
        self.pass_over("bad_line")
        self.damaged_at = self.position
        self.partial["some lines are damaged"] = None

    @contextmanager
    def rewound_to(self, position: int, time: float | None) -> Iterator[None]:
        """Give what is collected meanwhile the place and the time of an earlier line."""
        here = (self.position, self.time)
        self.position, self.time = position, time
        try:
            yield
        finally:
            self.position, self.time = here

    def release(self) -> list[RebuiltEvent]:
        for turn in self.holding:
            turn.held = []
        events, self.held, self.holding, self.settled = self.held, [], [], False
        return events


class ThreadReducer(Reduction):
    """Reduces one session or thread. With no `session_id` it is foreign: Turnkeeper did not run it."""

    def __init__(
        self, collector: EventCollector, *, session_id: str | None = None, thread_id: str | None = None
    ) -> None:
        self.identity = session_id or thread_id
        super().__init__(State(session_id or "", turns=collector.totals.numbered.get(self.identity, 0)), 0)
        self._earlier_turns = self.state.turns
        self.collector = collector
        self.session_id = session_id
        self.thread_id = thread_id
        # Whether `seq` and `record` are the original ones.
        self.knows_seq = self.knows_record = session_id is not None
        # Whether the source has the answers to Codex's requests.
        self.knows_answers = session_id is not None
        self.turns: dict[str, TurnAccount] = {}
        self.selected = collector.selection.session in (None, self.identity)
        self._whole = self.selected and collector.selection.turn is None and collector.selection.trace is None
        self._stamped: float | None = None
        self._stamp: str | None = None
        self._passed_at = self._gap_at = -1
        collector.reducers[self] = None

    def feed(self, record: Record) -> None:
        collector = self.collector
        self.now = collector.time or 0
        if collector.tap:
            collector.tap(record, collector.time)
        if not reduce_one(self, record):
            collector.bad_line()

    def decide(self, decision: Decision) -> None:
        if self.collector.tap:
            self.feed(to_record(decision))
        else:
            self.now = self.collector.time or 0
            self.state.records += 1
            on_decision(self, decision)

    def notify(self, method: str, params: Scoped) -> None:
        """Reduce a notification as if Codex had sent it. Only a tap needs it as a record."""
        if self.collector.tap:
            self.feed(received_record(msgspec.json.encode({"method": method, "params": params})))
        else:
            self.now = self.collector.time or 0
            self.state.records += 1
            on_decoded(self, method, params)

    def append(self, type: str, turn_id: str | None, data: dict[str, Any]) -> None:
        state = self.state
        collector = self.collector
        state.seq += 1
        turn = (self.turns.get(turn_id) or self._open(turn_id, type, data)) if turn_id else None
        if not (turn.selected if turn else self._whole):
            if self._passed_at != collector.position:
                self._passed_at = collector.position
                collector.pass_over("another_identity")
        else:
            if collector.time != self._stamped:
                self._stamped = collector.time
                self._stamp = None if collector.time is None else format_timestamp(collector.time)
            shown_id, number, complete = (turn.id, turn.number, turn.complete) if turn else (None, None, None)
            event = RebuiltEvent(
                state.seq if self.knows_seq else None,
                self.session_id,
                shown_id,
                type,
                self._stamp,
                data,
                state.records if self.knows_record else None,
                Provenance(
                    collector.source, collector.format, collector.position, self.thread_id, number, complete
                ),
            )
            collector.held.append(event)
            if turn:
                if not turn.held:
                    collector.holding.append(turn)
                turn.held.append(event)
        if type in _BOOKED and turn:
            self._record_event(turn, type, data)

    def gap(self, why: str) -> None:
        """Note a gap in this thread's numbering before this line."""
        self._gap_at = self.collector.position - 1
        self.collector.partial[why] = None

    def mark_incomplete(self, turn_id: str, flaw: str) -> None:
        turn = self.turns[turn_id]
        turn.flaw = turn.flaw or flaw

    def flaw(self, turn: TurnAccount) -> str | None:
        """Return why a turn that ends here is not complete."""
        return DAMAGED if max(self.collector.damaged_at, self._gap_at) >= turn.started_at else turn.flaw

    def said(self, turn_id: str) -> str | None:
        events = (event.as_event() for event in self.turns[turn_id].held)
        return collect_reply_text(events, self.turns[turn_id].id) or None

    def close(self) -> None:
        """Add this thread to the totals. The source has no more of it, or will begin it anew."""
        totals = self.collector.totals
        del self.collector.reducers[self]
        totals.numbered[self.identity] = self._earlier_turns + len(self.turns)
        for turn in self.turns.values():
            if turn.complete is None:
                turn.flaw = turn.flaw or NO_END
                self._judge(turn)
            if turn.selected:
                totals.add(self.identity, turn)

    def _open(self, turn_id: str, type: str, data: dict[str, Any]) -> TurnAccount:
        wanted = self.collector.selection
        number = self._earlier_turns + len(self.turns) + 1
        selected = (
            self.selected
            and wanted.turn in (None, turn_id, str(number))
            and wanted.trace in (None, data.get("trace_id"))
        )
        shown_id = None if self.session_id is None and turn_id.startswith(UNNAMED) else turn_id
        turn = self.turns[turn_id] = TurnAccount(shown_id, number, selected, self.collector.position)
        if type != "turn.queued":
            turn.flaw = NO_START
        self.collector.open_turns += selected
        return turn

    def _record_event(self, turn: TurnAccount, type: str, data: dict[str, Any]) -> None:
        if type == "usage":
            spent = msgspec.convert(data, Usage)
            turn.usage = turn.usage + spent if turn.usage else spent
        elif type == "notice":
            notice = p.read_payload(type, data)
            if isinstance(notice, p.Notice) and notice.code == INCOMPLETE:
                turn.flaw = str(notice.reason)
        elif type == "turn.started":
            turn.started_at = self.collector.position
        elif type == "turn.ended" and turn.complete is None:
            ending = p.read_payload(type, data)
            # It includes what the `usage` events have said.
            if isinstance(ending, p.TurnEnded) and ending.usage and ending.usage.total_tokens:
                turn.usage = ending.usage
            self._judge(turn)
        if self.session_id is None:
            self._blank_unknowns(turn, type, data)

    def _blank_unknowns(self, turn: TurnAccount, type: str, data: dict[str, Any]) -> None:
        """Clear the reducer's defaults, which here would pass for facts."""
        if "runner" in data:
            data["runner"] = {"name": "codex"}
        if type == "turn.queued":
            data.update(input=data.get("input") or None, images=None)
        elif type == "turn.ended" and turn.usage is None:
            data["usage"] = None
        elif type == "approval.requested":
            data["session_id"] = None
        elif type == "approval.resolved" and not self.knows_answers:
            data.update(decision=None, scope=None, by=None, reason="The source has only Codex's side.")

    def _judge(self, turn: TurnAccount) -> None:
        collector = self.collector
        turn.flaw = self.flaw(turn)
        turn.complete = turn.flaw is None
        for event in turn.held:
            event.provenance.complete = turn.complete
        if turn.selected:
            collector.open_turns -= 1
            collector.settled = not collector.open_turns
