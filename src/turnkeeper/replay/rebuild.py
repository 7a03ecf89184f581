"""A replay: lines in any known format go in, and events come out."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.api.replay import RebuiltEvent, Selection, Summary
from turnkeeper.replay.collector import EventCollector, Tap
from turnkeeper.replay.formats import ADAPTERS, Adapter

# A turn's events wait for its end, to be marked complete or not, but for no more input than this.
HELD_BYTES = 8 << 20

# A time or a level at its start, or plain words throughout. Anything else may be a record's remains.
_LOG_LINE = re.compile(
    rb"(?:\x1b\[[0-9;]*m|[\[ ])*(?:\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d|(?i:trace|debug|info|warn|error)\w*\b[^\"])"
    rb"|[\s=*/>`-]*[A-Za-z\[#$\xc2-\xf4](?!.*\"[:,])[^\x00{}]*$"
)


class Replay:
    """Rebuilds events from the lines of one source, whose format it detects."""

    def __init__(self, source: str, selection: Selection | None = None, *, tap: Tap | None = None) -> None:
        self.collector = EventCollector(source, selection or Selection(), tap)
        self._adapter: Adapter | None = None
        self._first_misfit: str | None = None
        self._events = self._unreleased = 0

    def use(self, adapter: Adapter) -> None:
        """Set the source's format, if it is known. Otherwise the first line that has one decides."""
        self._adapter = adapter
        self.collector.format = adapter.name

    def read(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[list[RebuiltEvent]]:
        """Yield the events of a whole source, given each line with its position."""
        yield from self.feed(lines)
        yield self.finish()

    def feed(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[list[RebuiltEvent]]:
        collector = self.collector
        for collector.position, line in lines:
            try:
                if self._adapter:
                    self._adapter.take(line)
                else:
                    self._recognise(line)
            except UNREADABLE as error:
                self._handle_unreadable(line, error)
            self._unreleased += len(line)
            if collector.settled or self._unreleased > HELD_BYTES:
                yield self._release()

    def finish(self) -> list[RebuiltEvent]:
        if self._adapter:
            self._adapter.finish()
        for reducer in list(self.collector.reducers):
            reducer.close()
        if not self.collector.totals.numbered:
            why = self._first_misfit or "The source has no records."
            raise TurnkeeperError.of(
                "format_unknown", f"{self.collector.source} is in no known format. {why}"
            )
        events = self._release()
        self._require_match()
        return events

    def cut_short(self, why: str) -> None:
        """Note that the source has more than was read."""
        self.collector.partial[why] = None

    def summary(self) -> Summary:
        """Return the summary, once the source is finished."""
        collector = self.collector
        totals = self.collector.totals
        wanted = self.collector.selection.session
        return Summary(
            source=collector.source,
            format=collector.format,
            identities=[wanted]
            if wanted
            else list(filter(None, totals.with_selected_turns or totals.numbered)),
            events=self._events,
            turns=totals.turns,
            usage=totals.usage,
            complete=not totals.incomplete and not collector.partial,
            incomplete_turns=totals.incomplete,
            partial=list(collector.partial),
            passed_over=collector.passed_over,
        )

    def _release(self) -> list[RebuiltEvent]:
        events = self.collector.release()
        self._unreleased = 0
        self._events += len(events)
        return events

    def _recognise(self, line: bytes) -> None:
        value = msgspec.json.decode(line)
        kind = next((kind for kind in ADAPTERS if isinstance(value, dict) and kind.recognises(value)), None)
        if kind is None:
            is_list = isinstance(value, list)
            self._note_bad_line("is a JSON array, not one record" if is_list else "is JSON of another kind")
            self.collector.pass_over("unknown_record")
        else:
            self.use(adapter := kind(self.collector))
            adapter.take(line)

    def _handle_unreadable(self, line: bytes, error: Exception) -> None:
        collector = self.collector
        if line.startswith(codecs.BOM_UTF8):
            try:
                (self._adapter.take if self._adapter else self._recognise)(line.lstrip(codecs.BOM_UTF8))
            except UNREADABLE as again:
                self._handle_unreadable(line.lstrip(codecs.BOM_UTF8), again)
        elif isinstance(error, msgspec.ValidationError) and self._is_other_json(line):
            collector.pass_over("unknown_record")
        elif line.strip():
            self._note_bad_line(f"is not one whole JSON object ({error})")
            if _LOG_LINE.match(line):
                collector.pass_over("bad_line")
            else:
                collector.bad_line()

    def _note_bad_line(self, how: str) -> None:
        self._first_misfit = self._first_misfit or f"Line {self.collector.position} {how}."

    def _is_other_json(self, line: bytes) -> bool:
        """Return whether a line is JSON that looks like no record, such as another program's log entry."""
        try:
            value = msgspec.json.decode(line)
        except UNREADABLE:
            return False
        return not (self._adapter and isinstance(value, dict) and self._adapter.recognises(value))

    def _require_match(self) -> None:
        wanted = self.collector.selection
        known = self.collector.totals.numbered
        if wanted.session is not None and wanted.session not in known:
            names = ", ".join(islice(filter(None, known), 10)) or "none"
            detail = f"{self.collector.source} has no session or thread {wanted.session!r}."
            raise TurnkeeperError.of("session_not_found", detail, hint=f"The source names these: {names}.")
        if (wanted.turn or wanted.trace) and not self._events:
            which = f"{wanted.turn!r}" if wanted.turn else f"with the trace id {wanted.trace!r}"
            hint = "Replay it whole, with --json, to see its turns."
            raise TurnkeeperError.of(
                "turn_not_found", f"{self.collector.source} has no turn {which}.", hint=hint
            )


def rebuild(
    lines: Iterable[bytes], source: str, selection: Selection | None = None
) -> tuple[list[RebuiltEvent], Summary]:
    """Return all the events and the summary at once, for a source that is known to be small."""
    replay = Replay(source, selection)
    events = [event for batch in replay.read(enumerate(lines, 1)) for event in batch]
    return events, replay.summary()
