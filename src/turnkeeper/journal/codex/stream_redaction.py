"""Finds the deltas in Codex's output, so that a secret that is spread over them is redacted."""

from collections import defaultdict

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.journal.codex.frames import Delta
from turnkeeper.journal.stream_redaction import DeltaRedactor, Deltas
from turnkeeper.redaction import redact_error_fields


class _ItemId(Struct):
    id: str = ""


class _Params(Delta, rename="camel", gc=False):
    item: _ItemId | None = None


class _Frame(Struct, gc=False):
    method: str
    params: _Params


_decode = msgspec.json.Decoder(_Frame).decode


class StreamRedactor(DeltaRedactor):
    # So few tell nothing ("sk-"), and holding them would delay every word in "s".
    HARMLESS = 3

    def feed(self, lines: list[bytes], offset: int) -> list[bytes]:
        out: list[bytes] = []
        deltas: Deltas = defaultdict(list)
        for line in lines:
            try:
                frame = _decode(line)
            except UNREADABLE:
                out.append(redact_error_fields(line))
                continue
            method = frame.method
            params = frame.params
            if params.delta:
                deltas[method, params.item_id].append((len(out), params.delta, params.thread_id))
                out.append(line)
                continue
            if method in ("item/completed", "turn/completed", "error"):
                self._rewrite(deltas, out, offset)
                item_id = params.item.id if params.item else None
                for stream, tail in list(self._tails.items()):
                    # A command outlives its turn and a retry; a message does not.
                    cut_off = tail.agent == params.thread_id and "outputDelta" not in stream[0]
                    if stream[1] == item_id or (item_id is None and cut_off):
                        out += self._release(stream, whole=item_id is not None)
            out.append(redact_error_fields(line))
        self._rewrite(deltas, out, offset)
        return self._redact_whole(out)

    def _replace_delta(self, line: bytes, text: str) -> bytes:
        frame = msgspec.json.decode(line)
        frame["params"]["delta"] = text
        return msgspec.json.encode(frame)
