"""Reads the frames of `codex app-server` for the reducer."""

from turnkeeper.journal.codex import calls
from turnkeeper.journal.codex.notifications import on_notification
from turnkeeper.journal.jsonrpc import decode_frame
from turnkeeper.journal.reducer.reduction import Reduction


def on_received(reduction: Reduction, line: bytes) -> None:
    frame = decode_frame(line)
    if frame.method is None:
        calls.on_reply(reduction, frame)
    elif frame.id is None:
        on_notification(reduction, frame.method, frame.params)
    else:
        calls.on_codex_call(reduction, frame.id, frame.method, frame.params)


def on_sent(reduction: Reduction, line: bytes) -> None:
    calls.on_sent(reduction, decode_frame(line))
