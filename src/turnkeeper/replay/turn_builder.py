"""Supplies what a foreign record lacks: the decisions that begin and end its turns."""

import re
from dataclasses import dataclass, field

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import problem
from turnkeeper.journal import decisions as d
from turnkeeper.journal.codex import frames as f
from turnkeeper.journal.state import Outcome
from turnkeeper.replay.collector import INCOMPLETE, NO_END, NO_START, UNNAMED, EventCollector, ThreadReducer

_ID = re.compile(r"[!-~]{1,200}")
_CUT_OFF = Outcome("lost", problem(INCOMPLETE, "The record does not say how the turn ended."))


def decide_ending(reducer: ThreadReducer) -> d.TurnEnded | None:
    """Return the ending of the running turn: Codex's, if the source has it."""
    turn = reducer.state.turn
    if turn is None:
        return None
    outcome = turn.outcome or (Outcome("failed", turn.fault) if turn.fault else _CUT_OFF)
    if turn.outcome is None:
        reducer.mark_incomplete(turn.id, NO_END)
    partial = None if outcome.status == "completed" else reducer.said(turn.id)
    return d.TurnEnded(turn.id, outcome.status, outcome.error, partial, reply=turn.joined_reply)


@dataclass(slots=True)
class _PendingTurn:
    """A turn that has been announced, and is not yet in the reducer.

    A turn is put to the reducer with its prompt, which most sources give only after its start.
    """

    position: int
    time: float | None
    id: str | None = None
    announced: bool = False
    prompt: str | None = None
    asides: list[tuple[str, f.Scoped]] = field(default_factory=list)


class TurnBuilder:
    """Turns what a source says of one thread into decisions and app-server notifications."""

    def __init__(self, collector: EventCollector, thread_id: str | None) -> None:
        self.collector = collector
        self.thread_id = thread_id
        self.reducer = ThreadReducer(collector, thread_id=thread_id)
        self.state = self.reducer.state
        self.version: str | None = None
        self.model: str | None = None
        self.coming: _PendingTurn | None = None
        # The running turn, or the last.
        self.turn_id: str | None = None
        self.announces_turns = False
        self._announced = self._reviewing = False
        self._ended_at = 0
        self._total_tokens: int | None = None

    def start(self, turn_id: str | None) -> None:
        """Note that the source says a turn has begun."""
        self.announces_turns = True
        if self._reviewing and not self._announced:
            # A review works under a second id.
            self._announced = True
            return
        if self.coming is None or self.coming.announced:
            self.close()
        coming = self._expect(turn_id)
        coming.announced = True
        if coming.prompt is not None:
            self.open()

    def prompt(self, text: str, turn_id: str | None = None) -> None:
        if self._reviewing:
            return
        if self.state.turn and self._announced:
            steer_id = f"steer-{self.collector.position}"
            self.reducer.decide(d.SteerAccepted(steer_id, text))
            self.item(f.Item("userMessage", client_id=steer_id))
            return
        if self.coming is None or self.coming.prompt is not None:
            self.close()
        coming = self._expect(turn_id)
        coming.prompt = text
        if coming.announced:
            self.open()

    def review(self, subject: str, turn_id: str | None) -> None:
        """Begin a review.

        Codex enters a review just before it announces the turn; older ones did so just after.
        """
        if not self._reviewing:
            if self.state.turn:
                self.close()
            self._expect(turn_id).prompt = f"Review {subject}"
            self.open()
            self._reviewing = True

    def open(self, turn_id: str | None = None) -> None:
        """Make sure that a turn is running, since what follows is a turn's work."""
        if self.state.turn:
            return
        coming = self._expect(turn_id)
        self.coming = None
        with self.collector.rewound_to(coming.position, coming.time):
            self._begin(coming)
        for method, params in coming.asides:
            self.notify(method, params)

    def _begin(self, coming: _PendingTurn) -> None:
        reducer = self.reducer
        if self.thread_id and not self.state.agent.thread_id:
            reducer.decide(d.ThreadOpened(self.thread_id, self.model, self.version))
        unnamed = f"{UNNAMED}{self.state.turns + 1}"
        usable = coming.id and _ID.fullmatch(coming.id) and coming.id not in reducer.turns
        self.turn_id = coming.id if coming.id and usable else unnamed
        self._announced = coming.announced
        reducer.decide(d.TurnFound(self.turn_id, coming.prompt or ""))
        self.notify("turn/started", f.TurnChanged(turn=f.CodexTurn(self.turn_id)))
        if not coming.announced:
            # Its announcement may be in a damaged line since the last turn.
            reducer.turns[self.turn_id].started_at = self._ended_at
            if coming.prompt is None:
                reducer.mark_incomplete(self.turn_id, NO_START)

    def item(self, item: f.Item, *, done: bool = True) -> None:
        self.notify("item/completed" if done else "item/started", f.ItemChanged(item=item))

    def aside(self, method: str, params: f.Scoped) -> None:
        """Send what can come between a turn's start and its prompt, as a compaction does."""
        if self.coming:
            self.coming.asides.append((method, params))
        else:
            self.notify(method, params)

    def notice(self, code: str, message: str) -> None:
        self.reducer.decide(d.notice(code, message, turn_id=self.state.current_turn_id))

    def count(self, usage: f.TokenUsage) -> None:
        """Report token usage. Codex repeats its last count at will; only a new total is news."""
        repeated = self._total_tokens == usage.total.total_tokens
        self._total_tokens = usage.total.total_tokens
        # With no input, it is an estimate of the context's size, not something that was spent.
        if repeated or not (usage.last.input_tokens or usage.last.output_tokens):
            return
        if self.state.turn or self.coming:
            self.aside("thread/tokenUsage/updated", f.UsageUpdated(token_usage=usage))
        elif self.turn_id:
            self.reducer.decide(d.note(usage.to_payload(), turn_id=self.turn_id))

    def spend(self, spent: f.TokenCounts) -> None:
        total = f.TokenCounts(total_tokens=(self._total_tokens or 0) + spent.total_tokens)
        self.count(f.TokenUsage(total, spent))

    def end(self, status: str, error: f.TurnError | None = None, turn_id: str | None = None) -> None:
        """End the turn, as the source says that it is over."""
        if self.state.turn or self.coming or turn_id not in self.reducer.turns:
            self.open(turn_id)
            self.notify("turn/completed", f.TurnChanged(turn=f.CodexTurn(self.turn_id or "", status, error)))
            self.close()

    def infer_end(self) -> None:
        """End a turn that has stopped at an answer, in a source that marks no ends."""
        self.reducer.mark_incomplete(self.turn_id or "", "the source marks no ends, so its end is inferred")
        self.end("completed")

    def close(self) -> None:
        """Close the turn, whether or not the source has said that it is over."""
        if self.coming:
            self.open()
        if ending := decide_ending(self.reducer):
            # A journal that is made from this source must remember what the source lacked.
            if self.collector.tap and (flaw := self.reducer.flaw(self.reducer.turns[ending.turn_id])):
                message = f"This turn's record is incomplete: {flaw}."
                notice = p.Notice(INCOMPLETE, message=message, reason=flaw)
                self.reducer.decide(d.note(notice, turn_id=ending.turn_id))
            self.reducer.decide(ending)
            self._ended_at = self.collector.position + 1
        self._announced = self._reviewing = False

    def finish(self) -> None:
        """Close the thread."""
        self.close()
        self.reducer.close()

    def notify(self, method: str, params: f.Scoped) -> None:
        params.thread_id = self.thread_id
        params.turn_id = self.turn_id
        self.reducer.notify(method, params)

    def _expect(self, turn_id: str | None) -> _PendingTurn:
        self.coming = self.coming or _PendingTurn(self.collector.position, self.collector.time)
        self.coming.id = self.coming.id or turn_id
        return self.coming
