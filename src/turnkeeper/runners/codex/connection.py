"""The conversation with one Codex process, and the faults that it reports only on standard error."""

from typing import Any

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.rpc import build_request
from turnkeeper.codex.stderr import StderrWatch
from turnkeeper.journal.codex.stream_redaction import StreamRedactor
from turnkeeper.process.tracking import Process
from turnkeeper.redaction import error_excerpt
from turnkeeper.runners.agent.connection import AgentConnection
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.store.commits import SpoolCursor


class Unparsed(TurnkeeperError):
    """Codex dropped a frame that it could not parse."""


class CodexConnection(AgentConnection):
    DIED = "codex_died"
    UNRESPONSIVE = "codex_unresponsive"
    FAILED = "codex_failed"
    TOKEN_MARKS = (b'"delta":',)
    URGENT_MARKS = (b'"turn/completed"', b'/requestApproval"', b'"item/tool/', b'/elicitation/request"')

    def __init__(
        self, writer: SessionWriter, home: Home, process: Process | None, cursor: SpoolCursor, timeout: float
    ) -> None:
        super().__init__(
            writer, home, process, cursor, timeout, title="Codex", stream=StreamRedactor(writer.redactor)
        )
        self._stderr = StderrWatch(home.stderr)
        # Until the next reply, what Codex cannot parse is the frame that we spoiled.
        self._spoiling = False
        # What Codex was started with; unknown after an adoption.
        self.launch: Launch | None = None
        self.skills_stamp: object = None

    @property
    def write_failure(self) -> str | None:
        """Why Codex writes no more frames, as of the last `read_output`; None if it still does."""
        reason = self._stderr.write_failure
        return reason and f"Codex could not write its output: {reason}."

    def build_request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return build_request(method, params)

    def require_working(self) -> None:
        if self.write_failure:
            raise TurnkeeperError.of(self.UNRESPONSIVE, self.write_failure)
        if (reason := self._stderr.parse_failure) and not self._spoiling:
            excerpt = error_excerpt(self.writer.redactor.text(reason))
            raise Unparsed.of(self.FAILED, f"Codex could not parse what it was sent: {excerpt}")

    async def read_output(self) -> None:
        # First, so that the spool is read to its end before a fault is judged.
        self._stderr.read()
        if self.writer.state.turn:
            self._stderr.reserve()
        await super().read_output()

    async def tell(self, thread_id: str | None, *notes: str) -> None:
        """Add to a thread's history, for the model to read at its next request."""
        items = [
            {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": note}]}
            for note in notes
        ]
        await self.call("thread/inject_items", threadId=thread_id, items=items)

    async def discard_torn_frame(self) -> None:
        self._spoiling = True
        await super().discard_torn_frame()

    def close(self) -> None:
        super().close()
        self._stderr.close()

    def _is_urgent(self, lines: list[bytes]) -> bool:
        # The host must see a turn that Codex begins by itself before it starts a queued one.
        began = not self.writer.state.turn and any(b'"turn/started"' in line for line in lines)
        return began or super()._is_urgent(lines)

    def _on_reply(self) -> None:
        if self._spoiling:
            self._stderr.read()
            self._spoiling = False
            self._stderr.parse_failure = None
