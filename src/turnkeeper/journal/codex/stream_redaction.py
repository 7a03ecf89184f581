"""Redacts Codex's output as it streams, where one secret can be spread over many deltas.

The deltas of each item are read as one text. If that text ends in what could begin a secret, the
ending is held back, and goes out with the item's next delta or when the item ends. Held text is
never stored: after a crash it is rebuilt by reading the spool again from `held_from`.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.journal.codex.frames import Delta
from turnkeeper.redaction import MIN_SECRET_LENGTH, REDACTED, Redactor, redact_error_fields

# So many first characters tell nothing ("sk-"), and holding them would delay every word in "s".
_HARMLESS = 3

_Stream = tuple[str, str]  # method, item id


class _ItemId(Struct):
    id: str = ""


class _Params(Delta, rename="camel", gc=False):
    item: _ItemId | None = None


class _Frame(Struct, gc=False):
    method: str
    params: _Params


_decode = msgspec.json.Decoder(_Frame).decode


@dataclass(frozen=True)
class _Tail:
    text: str
    offset: int
    thread_id: str | None
    # The stream's latest frame, as a pattern for the one that releases the text.
    line: bytes


def _replace_delta(line: bytes, text: str) -> bytes:
    frame = msgspec.json.decode(line)
    frame["params"]["delta"] = text
    return msgspec.json.encode(frame)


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


class StreamRedactor:
    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self._tails: dict[_Stream, _Tail] = {}

    @property
    def held_from(self) -> int | None:
        return min((tail.offset for tail in self._tails.values()), default=None)

    def feed(self, lines: list[bytes], offset: int) -> list[bytes]:
        """Redact whole lines that begin at `offset` in the spool."""
        out: list[bytes] = []
        deltas: dict[_Stream, list[tuple[int, _Params]]] = defaultdict(list)
        for line in lines:
            try:
                frame = _decode(line)
            except UNREADABLE:
                out.append(redact_error_fields(line))
                continue
            method = frame.method
            params = frame.params
            if params.delta:
                deltas[method, params.item_id].append((len(out), params))
                out.append(line)
                continue
            if method in ("item/completed", "turn/completed", "error"):
                self._rewrite(deltas, out, offset)
                item_id = params.item.id if params.item else None
                for stream, tail in list(self._tails.items()):
                    # A command outlives its turn and a retry; a message does not.
                    cut_off = tail.thread_id == params.thread_id and "outputDelta" not in stream[0]
                    if stream[1] == item_id or (item_id is None and cut_off):
                        out += self._release(stream, whole=item_id is not None)
            out.append(redact_error_fields(line))
        self._rewrite(deltas, out, offset)
        return list(map(self.redactor.line, out)) if self.redactor.finds(b"\n".join(out)) else out

    def finish(self) -> list[bytes]:
        """Release what is held, once Codex has gone."""
        return [line for stream in list(self._tails) for line in self._release(stream, whole=False)]

    def _release(self, stream: _Stream, *, whole: bool) -> list[bytes]:
        tail = self._tails.pop(stream)
        if len(tail.text) <= _HARMLESS:
            return []
        # Text that broke off may have broken off inside a secret.
        spans = self.redactor.spans(tail.text)
        if not whole and len(tail.text) >= MIN_SECRET_LENGTH:
            spans = [(0, len(tail.text))]
        return [
            _replace_delta(tail.line, _redact_slice(tail.text, _HARMLESS, len(tail.text), spans, _HARMLESS))
        ]

    def _rewrite(
        self, deltas: dict[_Stream, list[tuple[int, _Params]]], out: list[bytes], offset: int
    ) -> None:
        for stream, frames in deltas.items():
            tail = self._tails.pop(stream, None)
            before = tail.text if tail else ""
            pieces = [params.delta for _, params in frames]
            text = before + "".join(pieces)
            spans = self.redactor.spans(text)
            held = self._hold_from(text, spans)
            shown = min(len(before), _HARMLESS)
            limit = min(held + _HARMLESS, len(text))
            if held < len(text):
                index, params = frames[-1]
                since = tail.offset if tail and held < len(before) else offset
                self._tails[stream] = _Tail(text[held:], since, params.thread_id, out[index])
            spans = [span for span in spans if span[0] < held]
            if not spans and shown == len(before) and limit == len(text):
                continue
            start = shown
            ends = accumulate(map(len, pieces))
            for (index, params), length in zip(frames, ends, strict=True):
                end = max(min(len(before) + length, limit), start)
                piece = _redact_slice(text, start, end, spans, shown) if end > start else ""
                if piece != params.delta:
                    out[index] = _replace_delta(out[index], piece)
                start = end
        deltas.clear()

    def _hold_from(self, text: str, spans: list[tuple[int, int]]) -> int:
        held = self.redactor.unfinished_from(text)
        # Never cut a whole secret in two: its first part would no longer match.
        return next((start for start, end in spans if start < held < end), held)
