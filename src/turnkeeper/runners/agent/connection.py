"""The journaled conversation with one agent process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.codex.home import Home
from turnkeeper.codex.rpc import get_reply_id
from turnkeeper.journal.decisions import Decision
from turnkeeper.journal.jsonrpc import Frame, RpcError, decode_frame
from turnkeeper.journal.records import Record, received_record, sent_record
from turnkeeper.journal.stream_redaction import DeltaRedactor
from turnkeeper.process.pipes import READ_SIZE, Fifo, Spool, encode_frame
from turnkeeper.process.tracking import Process
from turnkeeper.redaction import error_excerpt
from turnkeeper.runners.base import IDLE_POLL
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.sandbox.limits import Limits
from turnkeeper.store.commits import SpoolCursor

FASTEST_POLL = 0.001
SLOWEST_POLL = 0.025
# How long output may wait for a commit to share. Before a first token, none of it is worth showing.
COMMIT_INTERVAL = 0.02
QUIET_COMMIT_INTERVAL = 0.1
# Nobody reads output that comes at this many bytes a second as it comes, so it goes in larger batches.
FLOOD_RATE = 1 << 20
FLOOD_POLL = 0.07
# Disk space that is kept for a turn's output: about 4,000 streamed words.
RESERVED_BYTES = 1 << 20


class Refused(TurnkeeperError):
    """The agent answered a request with an error."""


def _has_any(lines: list[bytes], *marks: bytes) -> bool:
    data = b"".join(lines)
    return any(mark in data for mark in marks)


class AgentConnection(ABC):
    """Sends frames to an agent and reads its output, journaling both.

    One task uses it, so that frames are journaled in the order they pass. Output may wait for a
    commit to share, so whatever follows from it is journaled through `record` or `append` here.
    """

    # The catalogue's codes for an agent that exited, fell silent, or refused a request.
    DIED: ClassVar[str]
    UNRESPONSIVE: ClassVar[str]
    FAILED: ClassVar[str]
    # What marks a frame as a token, and as something that must not wait: an ending, or a request.
    TOKEN_MARKS: ClassVar[tuple[bytes, ...]]
    URGENT_MARKS: ClassVar[tuple[bytes, ...]]

    def __init__(
        self,
        writer: SessionWriter,
        home: Home,
        process: Process | None,
        cursor: SpoolCursor,
        timeout: float,
        *,
        title: str,
        stream: DeltaRedactor,
    ) -> None:
        self.writer = writer
        self.home = home
        self.process = process
        # What messages call the agent.
        self.title = title
        self._timeout = timeout
        # How far the spool is journaled.
        self._cursor = cursor
        # Output that goes with the next commit, and where it ends. Until then the spool keeps it safe.
        self._deferred: list[Record] = []
        self._deferred_cursor: SpoolCursor | None = None
        self._in_doubt = False
        self._fifo = Fifo(home.fifo)
        self._spool = Spool(home.spool, cursor.held_from)
        self._stream = stream
        # Rebuilds what redaction was holding back. These lines are in the journal already.
        while (start := self._spool.offset) < cursor.offset and (
            lines := self._spool.read_lines(cursor.offset)
        ):
            self._stream.feed(lines, start)
        self._waiting_since = self._committed_at = self._read_at = time.monotonic()
        self._token_awaited = self._flooded = False
        # Its sandbox's; unknown after an adoption.
        self.limits: Limits | None = None
        self.hosts_polled_at = 0.0
        # Each frame whole, and as it is journaled.
        self._unsent: list[tuple[bytes, bytes]] = []
        self._replies: dict[str, Frame | None] = {}

    def alive(self) -> bool:
        return self.process is not None and self.process.alive()

    @abstractmethod
    def build_request(self, method: str, params: dict[str, Any]) -> dict[str, Any]: ...

    def require_working(self) -> None:
        """Raise if the agent has said that a reply will never come."""
        return

    @property
    def poll_interval(self) -> float:
        """Seconds until the next read: few while a first token is awaited, then more, which batches."""
        state = self.writer.state
        waited = time.monotonic() - self._waiting_since
        slowest = SLOWEST_POLL if state.turn or state.agent.subagents or self._deferred_cursor else IDLE_POLL
        if self._token_awaited:
            return min(max(waited / 50, FASTEST_POLL), slowest)
        return min(max(waited / 4, FASTEST_POLL), FLOOD_POLL if self._flooded else slowest)

    async def read_output(self) -> None:
        """Read what the agent has written so far. What someone waits for is journaled at once."""
        if self.writer.state.turn:
            self._spool.reserve(RESERVED_BYTES)
        end = self._spool.size
        now = time.monotonic()
        self._flooded = end - self._spool.offset > (now - self._read_at) * FLOOD_RATE
        self._read_at = now
        due = now - self._committed_at > (QUIET_COMMIT_INTERVAL if self._token_awaited else COMMIT_INTERVAL)
        while (start := self._spool.offset) < end and (lines := self._spool.read_lines(end)):
            self._stream.redactor = self.writer.redactor
            self._defer(self._stream.feed(self._select(lines), start))
            if self._token_awaited and _has_any(lines, *self.TOKEN_MARKS):
                self._token_awaited = False
                self._waiting_since = now
                due = True
            due = due or self._is_urgent(lines)
            if self._spool.offset - self._cursor.offset > READ_SIZE // 2:
                await self.flush()
        if due:
            await self.flush()

    async def append(self, records: Sequence[Record]) -> None:
        """Commit the deferred output, and then these records, which must be redacted already."""
        if self._in_doubt:
            raise TurnkeeperError.of("store_unavailable", f"A commit of {self.title}'s output failed.")
        # If this fails, going on could skip or repeat frames. A new host reads them from the spool.
        self._in_doubt = bool(self._deferred)
        await self.writer.append([*self._deferred, *records], self._deferred_cursor)
        self._in_doubt = False
        self._cursor = self._deferred_cursor or self._cursor
        self._deferred = []
        self._deferred_cursor = None

    async def record(self, *decisions: Decision) -> None:
        """Commit the deferred output, and then these decisions."""
        await self.append(self.writer.encode(*decisions))

    async def flush(self) -> None:
        """Commit the deferred output, and free the part of the spool that is journaled."""
        if self._deferred_cursor:
            self._committed_at = time.monotonic()
            await self.append([])
        self._spool.free(self._cursor.held_from)

    async def drain(self) -> None:
        """Journal the rest of the output of an agent that has gone."""
        await self.read_output()
        if held := self._stream.finish():
            self._defer(held)
        await self.flush()

    async def send(
        self, frame: dict[str, Any], *decisions: Decision, journaled: dict[str, Any] | None = None
    ) -> None:
        """Journal the decisions and a frame, or `journaled` in its place, and then write the frame."""
        line = encode_frame(frame)
        public = self.writer.redactor.line(encode_frame(journaled) if journaled else line)
        waiting = self._unsent
        self._unsent = []
        await self.append(
            [
                *self.writer.encode(*decisions),
                *(sent_record(shown) for _, shown in waiting),
                sent_record(public),
            ]
        )
        await self._write(b"\n".join([*(whole for whole, _ in waiting), line]))
        self._committed_at = self._waiting_since
        self._token_awaited = True

    def send_with_next(self, frame: dict[str, Any]) -> None:
        """Have a frame go with the next one, which saves a commit."""
        line = encode_frame(frame)
        self._unsent.append((line, self.writer.redactor.line(line)))

    async def post(self, method: str, **params: Any) -> None:
        """Send a request whose reply is left to the reducer."""
        await self.send(self.build_request(method, params))

    async def call(self, method: str, *, timeout: float | None = None, **params: Any) -> Any:
        """Send a request, and return its result."""
        return await self.wait_for_reply(await self.begin_call(method, **params), method, timeout)

    async def begin_call(self, method: str, **params: Any) -> str:
        """Send a request, and return its id. Its reply is kept for `wait_for_reply`."""
        request = self.build_request(method, params)
        await self.send(request)
        self._replies[request["id"]] = None
        return str(request["id"])

    async def wait_for_reply(self, request_id: str, method: str, timeout: float | None = None) -> Any:
        """Read until a request is answered, and return its result. Raises `Refused` for an error."""
        limit = timeout or self._timeout
        deadline = time.monotonic() + limit
        self._replies.setdefault(request_id, None)
        try:
            while True:
                # Judged before reading, so that the spool is read to its end first.
                alive = self.alive()
                late = time.monotonic() > deadline
                await self.read_output()
                if reply := self._replies[request_id]:
                    break
                if not alive:
                    raise TurnkeeperError.of(
                        self.DIED, self.exit_message(f"{self.title} exited during {method}.")
                    )
                self.require_working()
                if late:
                    raise TurnkeeperError.of(self.UNRESPONSIVE, f"No reply to {method} in {limit:g} seconds.")
                await self.writer.wait_for_change(min(self.poll_interval, SLOWEST_POLL))
        finally:
            del self._replies[request_id]
        self._on_reply()
        if reply.error:
            raise Refused.of(self.FAILED, f"{method}: {error_excerpt(self._explain(reply.error))}")
        return msgspec.json.decode(reply.result)

    async def discard_torn_frame(self) -> None:
        """Spoil any frame that a crash left half written, so that the agent drops it."""
        # A bare newline would run a frame that lacked nothing else.
        await self._write(b"#")

    def exit_message(self, event: str) -> str:
        """Return `event`, followed by the redacted end of the agent's standard error."""
        return f"{event} {error_excerpt(self.writer.redactor.text(self.home.stderr_tail()))}".strip()

    def close(self) -> None:
        self._fifo.close()
        self._spool.close()

    def _select(self, lines: list[bytes]) -> list[bytes]:
        """Return the lines of output that belong in the journal."""
        return lines

    def _is_urgent(self, lines: list[bytes]) -> bool:
        return _has_any(lines, *self.URGENT_MARKS)

    def _on_reply(self) -> None:
        """Note that a request which was waited for has its reply."""
        return

    def _explain(self, error: RpcError) -> str:
        return error.message

    async def _write(self, line: bytes) -> None:
        try:
            await self._fifo.write(line, self._timeout, self.alive)
        except TimeoutError:
            raise TurnkeeperError.of(self.UNRESPONSIVE, f"{self.title} stopped reading its input.") from None
        self._waiting_since = time.monotonic()

    def _defer(self, lines: list[bytes]) -> None:
        offset = self._spool.offset
        held_from = self._stream.held_from
        self._deferred_cursor = SpoolCursor(offset, offset if held_from is None else held_from)
        self._deferred += map(received_record, lines)
        for line in lines if self._replies else ():
            try:
                frame = decode_frame(line)
            except UNREADABLE:
                continue
            if get_reply_id(frame) in self._replies:
                self._replies[str(frame.id)] = frame
