"""Finds the chunks in an ACP agent's output, so that a secret that is spread over them is redacted.

A message is joined from its chunks, so not even a secret's first characters go out.
"""

from collections import defaultdict

import msgspec

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.journal.acp.frames import CHUNKS, PROMPT_ID, UPDATE, Update, decode_notification
from turnkeeper.journal.jsonrpc import Frame, decode_frame
from turnkeeper.journal.stream_redaction import DeltaRedactor, Deltas, Stream
from turnkeeper.redaction import redact_error_fields


class ChunkRedactor(DeltaRedactor):
    def feed(self, lines: list[bytes], offset: int) -> list[bytes]:
        out: list[bytes] = []
        deltas: Deltas = defaultdict(list)

        def end_text(agent: str | None, *, whole: bool, but: Stream | None = None) -> None:
            if {*deltas, *self._tails} - {but}:
                self._rewrite(deltas, out, offset)
                for stream, tail in list(self._tails.items()):
                    if tail.agent == agent and stream != but:
                        out.extend(self._release(stream, whole=whole))

        for line in lines:
            frame, update = _read(line)
            if update.session_update in CHUNKS and update.text:
                stream = (update.session_update, f"{update.agent}/{update.message_id}")
                # Nothing says whether the text before broke off, as it has before a retry.
                end_text(update.agent, whole=False, but=stream)
                deltas[stream].append((len(out), update.text, update.agent))
            elif update.session_update == "tool_call":
                end_text(update.agent, whole=True)
            elif frame.method is None and str(frame.id).startswith(PROMPT_ID):
                end_text(None, whole=b'"end_turn"' in line)
            out.append(redact_error_fields(line))
        self._rewrite(deltas, out, offset)
        return self._redact_whole(out)

    def _replace_delta(self, line: bytes, text: str) -> bytes:
        frame = msgspec.json.decode(line)
        frame["params"]["update"]["content"]["text"] = text
        return msgspec.json.encode(frame)

    def _build_sequel(self, line: bytes, text: str) -> bytes:
        frame = msgspec.json.decode(self._replace_delta(line, text))
        # Repeated, this mark would take back the very text that the sequel goes on from.
        (frame["params"]["update"].get("_meta") or {}).pop("retry", None)
        return msgspec.json.encode(frame)


def _read(line: bytes) -> tuple[Frame, Update]:
    """Return a line's frame and its update. What it lacks is blank."""
    try:
        frame = decode_frame(line)
        return frame, decode_notification(frame.params).update if frame.method == UPDATE else Update()
    except UNREADABLE:
        return Frame(), Update()
