"""Journals what a running turn's rollout holds and Codex's output does not."""

import asyncio
import time
from pathlib import Path

import msgspec

from turnkeeper.codex.missed_frames import Missed, read_missed_frames
from turnkeeper.codex.rollouts import find_rollouts, is_torn
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import received_record
from turnkeeper.runners.codex.connection import CodexConnection
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings

POLL_SECONDS = 0.5


def find_rollout(writer: SessionWriter, settings: Settings) -> Path | None:
    thread_id = writer.state.agent.thread_id
    return next(find_rollouts(settings.rollouts(writer.id), thread_id), None) if thread_id else None


async def flush_rollout(connection: CodexConnection, settings: Settings) -> None:
    """Have Codex write the end of a rollout that a full disk cut short."""
    if (rollout := find_rollout(connection.writer, settings)) and is_torn(rollout):
        # Codex keeps the lines that it failed to write, and tries again before it reads the turns.
        send = connection.post if connection.write_failure else connection.call
        await send("thread/read", threadId=connection.writer.state.agent.thread_id, includeTurns=True)


async def recover_from_rollout(connection: CodexConnection, settings: Settings) -> Missed:
    """Journal the frames that were missed. The spool must have been read to its end."""
    await connection.flush()
    writer = connection.writer
    turn = writer.state.turn
    if turn is None or not turn.sent or turn.outcome or (rollout := find_rollout(writer, settings)) is None:
        return Missed([])
    missed = await asyncio.to_thread(read_missed_frames, rollout, turn, writer.state.agent)
    if lines := [writer.redactor.line(msgspec.json.encode(frame)) for frame in missed.frames]:
        await connection.append(list(map(received_record, lines)))
    return missed


class RolloutFollower:
    """Follows a turn through its rollout, once Codex can write no more frames."""

    def __init__(self, connection: CodexConnection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings
        self._size: int | None = None
        self._grown_at = time.monotonic()
        self._in_tool_call = False

    async def poll(self) -> None:
        """Journal what is new. Raises if the turn cannot go on without Codex's frames."""
        connection = self._connection
        writer = connection.writer
        if self._size is None:
            rest = "The rest of the turn is read from its rollout, without tool events."
            message = f"{connection.write_failure} {rest}"
            await connection.record(d.notice("output_lost", message, turn_id=writer.turn.id))
        await flush_rollout(connection, self._settings)
        rollout = find_rollout(writer, self._settings)
        if (size := rollout.stat().st_size if rollout else 0) != self._size:
            self._size = size
            self._grown_at = time.monotonic()
            self._in_tool_call = (await recover_from_rollout(connection, self._settings)).in_tool_call
        # A request for approval would never reach us.
        waited = time.monotonic() - self._grown_at
        stuck = self._in_tool_call and waited > self._settings.request_timeout
        if (stuck or writer.turn.stop) and not writer.turn.outcome:
            connection.require_working()
