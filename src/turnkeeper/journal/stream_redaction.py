"""Redacts an agent's output as it streams, where one secret can be spread over many deltas.

The deltas of each item are read as one text. If that text ends in what could begin a secret, the
ending is held back, and goes out with the item's next delta or when the item ends. Held text is
never stored: after a crash it is rebuilt by reading the spool again from `held_from`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar

from turnkeeper.redaction import MIN_SECRET_LENGTH, REDACTED, Redactor

# The kind of text, and the item that it belongs to.
Stream = tuple[str, str]
# Each stream's new deltas: the line's place in the output, its text, and its agent.
Deltas = dict[Stream, list[tuple[int, str, str | None]]]


@dataclass(frozen=True)
class _Tail:
    text: str
    offset: int
    agent: str | None
    # The stream's latest frame, as a pattern for the one that releases the text.
    line: bytes


def _redact_slice(text: str, start: int, end: int, spans: list[tuple[int, int]], shown: int) -> str:
    """Return `text[start:end]` without the spans. Each span is marked where its unshown part begins."""
    pieces = []
    for span_start, span_end in spans:
        if span_start < end and span_end > start:
            pieces.append(text[start:span_start])
            if start <= max(span_start, shown):
                pieces.append(REDACTED)
            start = span_end
    return "".join(pieces) + text[start:end]


class DeltaRedactor(ABC):
    """The part that no protocol decides. A dialect says which frames are deltas, and what ends them."""

    # So many first characters of what could be a secret go out at once.
    HARMLESS: ClassVar[int] = 0

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self._tails: dict[Stream, _Tail] = {}

    @property
    def held_from(self) -> int | None:
        return min((tail.offset for tail in self._tails.values()), default=None)

    @abstractmethod
    def feed(self, lines: list[bytes], offset: int) -> list[bytes]:
        """Redact whole lines that begin at `offset` in the spool."""

    @abstractmethod
    def _replace_delta(self, line: bytes, text: str) -> bytes:
        """Return the frame with another text."""

    def _build_sequel(self, line: bytes, text: str) -> bytes:
        """Return a frame that goes on from this one with more text."""
        return self._replace_delta(line, text)

    def _redact_whole(self, lines: list[bytes]) -> list[bytes]:
        return list(map(self.redactor.line, lines)) if self.redactor.finds(b"\n".join(lines)) else lines

    def finish(self) -> list[bytes]:
        """Release what is held, once the agent has gone."""
        return [line for stream in list(self._tails) for line in self._release(stream, whole=False)]

    def _release(self, stream: Stream, *, whole: bool) -> list[bytes]:
        tail = self._tails.pop(stream)
        if len(tail.text) <= self.HARMLESS:
            return []
        # Text that broke off may have broken off inside a secret.
        spans = self.redactor.spans(tail.text)
        if not whole and len(tail.text) >= MIN_SECRET_LENGTH:
            spans = [(0, len(tail.text))]
        text = _redact_slice(tail.text, self.HARMLESS, len(tail.text), spans, self.HARMLESS)
        return [self._build_sequel(tail.line, text)]

    def _rewrite(self, deltas: Deltas, out: list[bytes], offset: int) -> None:
        for stream, frames in deltas.items():
            tail = self._tails.pop(stream, None)
            before = tail.text if tail else ""
            pieces = [piece for _, piece, _ in frames]
            text = before + "".join(pieces)
            spans = self.redactor.spans(text)
            held = self._hold_from(text, spans)
            shown = min(len(before), self.HARMLESS)
            limit = min(held + self.HARMLESS, len(text))
            if held < len(text):
                index, _, agent = frames[-1]
                since = tail.offset if tail and held < len(before) else offset
                self._tails[stream] = _Tail(text[held:], since, agent, out[index])
            spans = [span for span in spans if span[0] < held]
            if not spans and shown == len(before) and limit == len(text):
                continue
            start = shown
            ends = accumulate(map(len, pieces))
            for (index, original, _), length in zip(frames, ends, strict=True):
                end = max(min(len(before) + length, limit), start)
                piece = _redact_slice(text, start, end, spans, shown) if end > start else ""
                if piece != original:
                    out[index] = self._replace_delta(out[index], piece)
                start = end
        deltas.clear()

    def _hold_from(self, text: str, spans: list[tuple[int, int]]) -> int:
        held = self.redactor.unfinished_from(text)
        # Never cut a whole secret in two: its first part would no longer match.
        return next((start for start, end in spans if start < held < end), held)
