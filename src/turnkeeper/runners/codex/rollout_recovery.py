"""Journals what a running turn's rollout holds and Codex's output does not."""

import asyncio
import time
from pathlib import Path

import msgspec

from turnkeeper.codex.missed_frames import Missed, read_missed_frames
from turnkeeper.codex.rollouts import find_rollouts, is_torn
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import received
from turnkeeper.runners.codex.connection import CodexConnection
from turnkeeper.runtime.writer import SessionWriter

POLL_SECONDS = 0.5


def find_rollout(seat: SessionWriter) -> Path | None:
    thread_id = seat.state.codex.thread_id
    return next(find_rollouts(seat.rt.settings.rollouts(seat.id), thread_id), None) if thread_id else None


async def flush_rollout(link: CodexConnection) -> None:
    """Have Codex write the end of a rollout that a full disk cut short."""
    if (rollout := find_rollout(link.seat)) and is_torn(rollout):
        # Codex keeps the lines that it failed to write, and tries again before it reads the turns.
        send = link.post if link.write_failure else link.call
        await send("thread/read", threadId=link.seat.state.codex.thread_id, includeTurns=True)


async def recover_from_rollout(seat: SessionWriter) -> Missed:
    """Journal the frames that were missed. The spool must have been journaled to its end."""
    turn = seat.state.turn
    if turn is None or not turn.sent or turn.outcome or (rollout := find_rollout(seat)) is None:
        return Missed([])
    missed = await asyncio.to_thread(read_missed_frames, rollout, turn, seat.state.codex)
    if lines := [seat.redactor.line(msgspec.json.encode(frame)) for frame in missed.frames]:
        await seat.append(list(map(received, lines)))
    return missed


class RolloutFollower:
    """Follows a turn through its rollout, once Codex can write no more frames."""

    def __init__(self, link: CodexConnection) -> None:
        self._link, self._seat = link, link.seat
        self._size: int | None = None
        self._grown_at = time.monotonic()
        self._in_tool_call = False

    async def poll(self) -> None:
        """Journal what is new. Raises if the turn cannot go on without Codex's frames."""
        link, seat = self._link, self._seat
        if self._size is None:
            message = (
                f"{link.write_failure} The rest of the turn is read from its rollout, without tool events."
            )
            await seat.record(d.notice("output_lost", message, turn_id=seat.turn.id))
        await flush_rollout(link)
        rollout = find_rollout(seat)
        if (size := rollout.stat().st_size if rollout else 0) != self._size:
            self._size, self._grown_at = size, time.monotonic()
            self._in_tool_call = (await recover_from_rollout(seat)).in_tool_call
        # A request for approval would never reach us.
        waited = time.monotonic() - self._grown_at
        stuck = self._in_tool_call and waited > seat.rt.settings.request_timeout
        if (stuck or seat.turn.stop) and not seat.turn.outcome:
            link.require_working()
