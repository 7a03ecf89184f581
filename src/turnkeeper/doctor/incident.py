"""Reads a journal for the facts of a support report."""

import re
from dataclasses import dataclass, field, replace

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.admin import ReportedAction, ReportedTurn, Retries
from turnkeeper.api.catalogue import CATALOGUE
from turnkeeper.api.events import Event
from turnkeeper.codex.rpc import INITIALIZE_ID
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import DECIDED, Record, decode_decision, received_record
from turnkeeper.store.journal import Batch

_GREETING = received_record(b'{"id":' + msgspec.json.encode(INITIALIZE_ID))
_USER_AGENT = re.compile(r'"userAgent":"[^/"]*/(\S+) \(([^)"]*)\)')
_KIND = re.compile(r"[a-z_]{1,20}")


@dataclass(frozen=True)
class Ran:
    """What a Codex process said of itself."""

    version: str | None = None
    platform: str | None = None
    model: str | None = None
    thread_id: str | None = None


@dataclass
class TurnFacts:
    id: str
    seq: int
    trace_id: str | None
    prompt_hash: int
    reported: ReportedTurn
    ran: Ran = Ran()
    last_action: ReportedAction | None = None
    error_detail: str | None = None


@dataclass
class Incident:
    """Collects a support report's facts from a journal's batches."""

    retries: Retries = field(default_factory=Retries)
    _turns: dict[str | None, TurnFacts] = field(default_factory=dict)
    _running: TurnFacts | None = None
    _latest: TurnFacts | None = None
    _latest_wrong: TurnFacts | None = None
    _ran: Ran = Ran()
    _last_action: ReportedAction | None = None

    @property
    def turn(self) -> TurnFacts | None:
        """The latest turn that went wrong, or else the latest."""
        return self._latest_wrong or self._latest or next(reversed(self._turns.values()), None)

    def read(self, batch: Batch) -> None:
        caused: dict[int, list[Event]] = {}
        for event in batch.events():
            caused.setdefault(event.record, []).append(event)
        for number, record in enumerate(batch.records(), batch.first_record):
            self._on_record(record)
            for event in caused.get(number, ()):
                self._on_event(event)

    def _on_record(self, record: Record) -> None:
        if record.startswith(_GREETING) and (agent := _USER_AGENT.search(record.decode(errors="replace"))):
            self._ran = Ran(*agent.groups())
        elif record.startswith(DECIDED):
            match decode_decision(record[1:]):
                case d.ThreadOpened(thread_id, model, version):
                    self._ran = replace(self._ran, version=version, model=model, thread_id=thread_id)
                case d.CodexStarted():
                    self._ran = Ran()
                case d.AgentStopped():
                    # The running turn keeps what ran it.
                    self._ran = Ran()
                    return
                case _:
                    return
        else:
            return
        if self._running:
            self._running.ran = self._ran

    def _on_event(self, event: Event) -> None:
        turn = self._turns.get(event.turn_id)
        if not event.type.startswith(("turn.", "retrying", "tool.completed")):
            return
        match payload := event.payload:
            case p.TurnQueued():
                self._queued(event, payload)
            case p.TurnStarted() if turn:
                turn.reported.status = "running"
                turn.reported.started_at = event.time
                turn.ran = self._ran
                turn.last_action = self._last_action
                self._running = self._latest = turn
            case p.TurnEnded() if turn:
                self._ended(turn, event, payload)
            case p.Retrying():
                self.retries.automatic = (self.retries.automatic or 0) + 1
            case p.ToolCompleted() if payload.status != "declined":
                kind = payload.kind if _KIND.fullmatch(payload.kind) else "tool"
                self._last_action = ReportedAction(kind, event.time, payload.exit_code)
                if self._running:
                    self._running.last_action = self._last_action

    def _queued(self, event: Event, queued: p.TurnQueued) -> None:
        reported = ReportedTurn(number=queued.number, queued_at=event.time)
        prompt_hash = hash((queued.kind, queued.input))
        self._turns[event.turn_id] = TurnFacts(
            event.turn_id or "", event.seq, queued.trace_id, prompt_hash, reported
        )
        if self._latest and self._latest is self._latest_wrong:
            self.retries.manual += 1
            self.retries.manual_with_same_prompt += prompt_hash == self._latest.prompt_hash

    def _ended(self, turn: TurnFacts, event: Event, ending: p.TurnEnded) -> None:
        status = ending.status
        error = ending.error
        turn.reported.status = status
        turn.reported.ended_at = event.time
        if error:
            turn.reported.error_code = error.code if error.code in CATALOGUE else None
            turn.error_detail = error.detail
        if turn is self._running:
            self._running = None
            if status != "completed":
                self._latest_wrong = turn
