"""The conversation with one ACP agent."""

from typing import Any, TypeVar

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.home import Home
from turnkeeper.codex.rpc import build_request
from turnkeeper.journal.acp import frames as f
from turnkeeper.journal.acp.faults import explain_error
from turnkeeper.journal.acp.state import AcpState
from turnkeeper.journal.acp.stream_redaction import ChunkRedactor
from turnkeeper.journal.decisions import Decision
from turnkeeper.journal.jsonrpc import RpcError
from turnkeeper.process.tracking import Process
from turnkeeper.runners.agent.connection import AgentConnection
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.store.commits import SpoolCursor

T = TypeVar("T")

_UPDATE_MARK = f'"{f.UPDATE}"'.encode()


class AcpConnection(AgentConnection):
    DIED = "agent_died"
    UNRESPONSIVE = "agent_unresponsive"
    FAILED = "agent_failed"
    TOKEN_MARKS = tuple(f'"{kind}"'.encode() for kind in f.CHUNKS)
    URGENT_MARKS = (f'"{f.PROMPT_ID}'.encode(), b'request_permission"')

    def __init__(
        self, writer: SessionWriter, home: Home, process: Process | None, cursor: SpoolCursor, timeout: float
    ) -> None:
        title = writer.state.agent.title
        super().__init__(
            writer, home, process, cursor, timeout, title=title, stream=ChunkRedactor(writer.redactor)
        )
        # These two are unknown after an adoption.
        self.capabilities: f.Capabilities | None = None
        self.sandbox: SandboxPolicy | None = None

    @property
    def state(self) -> AcpState:
        assert self.writer.state.agent.acp, "a connection ends before its process is recorded as stopped"
        return self.writer.state.agent.acp

    @property
    def session_id(self) -> str | None:
        """The agent's id for the open conversation."""
        return self.writer.state.agent.thread_id

    def build_request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return {"jsonrpc": "2.0", **build_request(method, params)}

    async def call_for(self, result_type: type[T], method: str, **params: Any) -> T:
        """Send a request, and return its result as that type."""
        try:
            return msgspec.convert(await self.call(method, **params), result_type)
        except msgspec.ValidationError as error:
            detail = f"{self.title}'s reply to {method} is not ACP: {error}."
            raise TurnkeeperError.of(self.FAILED, detail) from error

    async def send_prompt(self, prompt: list[dict[str, str]], *decisions: Decision) -> None:
        """Send a prompt and, in the same write, the receipt that can show that it arrived."""
        request = self.build_request(f.PROMPT, {"sessionId": self.session_id, "prompt": prompt})
        self.send_with_next(request | {"id": f.PROMPT_ID + request["id"]})
        await self.send(self.build_request(f.RECEIPT, {}), *decisions)

    async def send_steer(self, method: str, steer_id: str, prompt: list[dict[str, str]]) -> None:
        """Send a steer, and wait for the reply, which the reducer reads."""
        # Otherwise an agent that has just finished would start a turn that we know nothing of.
        meta = {"steering": {"idleBehavior": "promptRequired"}}
        request = self.build_request(method, {"sessionId": self.session_id, "prompt": prompt, "_meta": meta})
        await self.send(request | {"id": steer_id})
        await self.wait_for_reply(steer_id, method)

    async def send_cancel(self) -> None:
        await self.send({"jsonrpc": "2.0", "method": f.CANCEL, "params": {"sessionId": self.session_id}})

    def _select(self, lines: list[bytes]) -> list[bytes]:
        # `session/load` replays the whole conversation as updates.
        return lines if self.state.prompted else [line for line in lines if _UPDATE_MARK not in line]

    def _explain(self, error: RpcError) -> str:
        return explain_error(error)
