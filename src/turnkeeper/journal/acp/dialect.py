"""Reads the frames of an ACP agent for the reducer."""

from turnkeeper.journal.acp import approvals, prompts
from turnkeeper.journal.acp.frames import UPDATE, decode_notification
from turnkeeper.journal.acp.updates import on_update
from turnkeeper.journal.jsonrpc import decode_frame
from turnkeeper.journal.reducer.reduction import Reduction


def on_received(reduction: Reduction, line: bytes) -> None:
    frame = decode_frame(line)
    if frame.method is None:
        prompts.on_reply(reduction, frame)
    elif frame.id is not None:
        approvals.on_request(reduction, frame.id, frame.method, frame.params)
    elif frame.method == UPDATE and reduction.acp.prompted:
        on_update(reduction, decode_notification(frame.params).update)


def on_sent(reduction: Reduction, line: bytes) -> None:
    frame = decode_frame(line)
    if frame.method is None:
        approvals.on_answer_sent(reduction, frame)
    else:
        prompts.on_sent(reduction, frame)
