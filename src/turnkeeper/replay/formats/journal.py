"""Turnkeeper's own output: exported frames and saved events, of one session or many, from Kafka or not."""

from typing import Any

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.replay import Provenance
from turnkeeper.api.sessions import Runner
from turnkeeper.journal import decisions as d
from turnkeeper.journal.acp.frames import UPDATE
from turnkeeper.journal.acp.state import AcpState
from turnkeeper.journal.codex.frames import Scoped
from turnkeeper.journal.records import decode_decision
from turnkeeper.replay.collector import NO_START, UNNAMED, EventCollector, ThreadReducer
from turnkeeper.replay.journal_lines import MARKS, SCHEMA, JournalLine
from turnkeeper.replay.times import parse_time
from turnkeeper.replay.turn_builder import decide_ending


class _Frame(Struct):
    method: str = ""
    params: Scoped | None = None


class _SavedEvent(Struct, gc=False):
    type: str
    turn_id: str | None
    data: dict[str, Any]
    seq: int | None = None
    session_id: str | None = None
    time: str | None = None
    record: int | None = None
    provenance: Provenance | None = None


_decode_line = msgspec.json.Decoder(JournalLine).decode
_decode_frame = msgspec.json.Decoder(_Frame).decode
_decode_event = msgspec.json.Decoder(_SavedEvent).decode


class JournalLines:
    name = "journal"

    def __init__(self, collector: EventCollector) -> None:
        self._collector = collector
        self._reducers: dict[str, ThreadReducer] = {}
        # The number of each session's latest record. The reducer's count includes our repairs.
        self._latest: dict[str, int] = {}
        self._time = 0.0

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        schema = line.get("schema")
        if schema != SCHEMA and str(schema).startswith(SCHEMA.rstrip("0123456789")):
            detail = f"The frames are {schema!r}, and this Turnkeeper reads {SCHEMA!r}."
            raise TurnkeeperError.of("format_unknown", detail, hint="Upgrade Turnkeeper.")
        return schema == SCHEMA

    def take(self, line: bytes) -> None:
        collector = self._collector
        entry = _decode_line(line)
        session_id = entry.session_id
        reducer = self._reducers.get(session_id)
        if reducer is None:
            reducer = self._reducers[session_id] = ThreadReducer(collector, session_id=session_id)
        latest = self._latest.get(session_id, 0)
        if not reducer.selected or entry.record <= latest:
            collector.pass_over("duplicate" if reducer.selected else "another_identity")
            return
        if not entry.frame and entry.text is None:
            collector.bad_line()
            return
        self._latest[session_id] = entry.record
        if entry.time != self._time:
            self._time = entry.time
            collector.time = parse_time(entry.time)
        if entry.record != latest + 1:
            reducer.knows_seq = False
            reducer.gap(f"some records of {session_id} are missing")
        if entry.text is not None:
            collector.pass_over("unknown_record")
            return
        if not reducer.knows_seq:
            _bridge(reducer, entry)
        reducer.state.records = entry.record - 1
        reducer.feed(MARKS[entry.kind] + entry.frame)

    def finish(self) -> None:
        """Do nothing: a turn that has not ended may still be running, so it is given no ending."""


def _bridge(reducer: ThreadReducer, entry: JournalLine) -> None:
    """After a gap, put in the decisions that this record shows to have been in it."""
    state = reducer.state

    def supply(decision: d.Decision | None) -> None:
        if decision:
            state.records = entry.record - 1
            reducer.decide(decision)

    def find(turn_id: str) -> None:
        supply(d.TurnFound(turn_id, ""))
        reducer.mark_incomplete(turn_id, NO_START)

    if entry.kind == "decided":
        decision = decode_decision(entry.frame)
        if isinstance(decision, d.TurnStarted):
            supply(decide_ending(reducer))
            state.reserved = None
            if decision.turn_id not in reducer.turns:
                find(decision.turn_id)
            # Those ahead of it were cancelled, held or run in the gap.
            state.queue.sort(key=lambda queued: queued.id != decision.turn_id)
        elif isinstance(decision, d.TurnEnded) and state.turn and decision.turn_id not in reducer.turns:
            supply(msgspec.structs.replace(decision, turn_id=state.turn.id))
        return
    frame = _decode_frame(entry.frame)
    if frame.method.startswith("session/"):
        # The record that names the agent was in the gap.
        state.agent.acp = state.agent.acp or AcpState("agent", "The agent")
        if frame.method == UPDATE and state.turn:
            state.turn.sent = state.agent.acp.prompted = True
    scope = frame.params
    if not (frame.method.startswith(("item/", "turn/")) and scope):
        return
    if state.turn is None and scope.turn_id not in state.agent.turn_ids:
        if queued := state.next_turn:
            supply(d.TurnStarted(queued.id, Runner("codex")))
        elif scope.turn_id and scope.turn_id not in reducer.turns:
            find(scope.turn_id)
    if (turn := state.turn) and turn.codex_id is None and scope.turn_id:
        turn.sent = True
        turn.codex_id = scope.turn_id


class SavedEvents:
    """Reads events that have been through the reducer already."""

    name = "events"

    def __init__(self, collector: EventCollector) -> None:
        self._collector = collector
        self._reducers: dict[tuple[str | None, str | None], ThreadReducer] = {}

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        return line.keys() >= {"seq", "session_id", "turn_id", "type", "data"}

    def take(self, line: bytes) -> None:
        collector = self._collector
        event = _decode_event(line)
        earlier = event.provenance
        identity = (event.session_id, earlier.thread_id if earlier else None)
        if identity not in self._reducers:
            self._reducers[identity] = ThreadReducer(collector, session_id=identity[0], thread_id=identity[1])
            self._reducers[identity].knows_answers = True
        reducer = self._reducers[identity]
        state = reducer.state
        if event.seq is not None:
            if event.seq <= state.seq:
                collector.pass_over("duplicate")
                return
            # The output of one `run` begins anywhere, and leaves out what is not of its turn.
            if state.seq and event.seq > state.seq + 1 and not earlier:
                reducer.gap(f"some events of {event.session_id} are missing")
            state.seq = event.seq - 1
        reducer.knows_seq = event.seq is not None
        reducer.knows_record = event.record is not None
        state.records = event.record or 0
        collector.time = parse_time(event.time)
        turn_id = event.turn_id or (f"{UNNAMED}{earlier.turn}" if earlier and earlier.turn else None)
        if earlier and earlier.complete is False and turn_id in reducer.turns:
            reducer.mark_incomplete(turn_id, "it was incomplete when it was first rebuilt")
        reducer.append(event.type, turn_id, event.data)

    def finish(self) -> None:
        pass
