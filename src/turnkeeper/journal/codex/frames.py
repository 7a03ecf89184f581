"""The parts of Codex's app-server protocol that we read. Other fields are skipped; enums are open."""

from typing import Any

import msgspec
from msgspec import Struct

from turnkeeper.api import payloads as p
from turnkeeper.api.sessions import Usage
from turnkeeper.journal.jsonrpc import RequestId

DELTA_EVENTS = {
    "item/agentMessage/delta": p.MessageDelta.event_type,
    "item/reasoning/summaryTextDelta": p.ReasoningDelta.event_type,
    "item/reasoning/textDelta": p.ReasoningDelta.event_type,
    "item/commandExecution/outputDelta": p.ToolOutput.event_type,
    "item/fileChange/outputDelta": p.ToolOutput.event_type,
}


class _Wire(Struct, rename="camel"):
    pass


class Scoped(_Wire):
    thread_id: str | None = None
    turn_id: str | None = None


class Delta(Scoped, gc=False):
    item_id: str = ""
    delta: str = ""


class TurnError(_Wire):
    message: str = ""
    codex_error_info: Any = None
    additional_details: str | None = None


class CodexTurn(_Wire):
    id: str = ""
    status: str = ""
    error: TurnError | None = None
    items: list[dict[str, Any]] = []


class TurnChanged(Scoped, kw_only=True):
    turn: CodexTurn


class TurnList(_Wire):
    data: list[CodexTurn]


class ErrorReported(Scoped, kw_only=True):
    error: TurnError
    will_retry: bool = False


class Item(_Wire, omit_defaults=True):
    type: str
    id: str = ""
    status: Any = None
    text: str = ""
    phase: str | None = None
    questions: list[dict[str, Any]] | None = None
    client_id: str | None = None
    content: Any = None
    summary: Any = None
    command: str | None = None
    cwd: str | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    duration_ms: int | None = None
    changes: list[dict[str, Any]] = []
    server: str | None = None
    tool: Any = None
    arguments: Any = None
    result: Any = None
    error: Any = None
    content_items: Any = None
    prompt: str | None = None
    receiver_thread_ids: list[str] = []
    query: str | None = None
    path: str | None = None


class ItemChanged(Scoped, kw_only=True):
    item: Item


class TokenCounts(_Wire):
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_output_tokens: int = 0
    total_tokens: int = 0

    def usage(self) -> Usage:
        return Usage(*msgspec.structs.astuple(self))


class TokenUsage(_Wire):
    total: TokenCounts
    last: TokenCounts
    model_context_window: int | None = None

    def to_payload(self) -> p.TokensUsed:
        return p.TokensUsed(**msgspec.structs.asdict(self.last), context_window=self.model_context_window)


class UsageUpdated(Scoped, kw_only=True):
    token_usage: TokenUsage


class DiffUpdated(Scoped):
    diff: str = ""


class PlanUpdated(Scoped):
    explanation: str | None = None
    plan: list[dict[str, Any]] = []


class TerminalInput(Scoped):
    item_id: str = ""
    stdin: str = ""


class Warned(Scoped):
    message: str | None = None
    summary: str | None = None

    @property
    def text(self) -> str:
        """The warning, or nothing if it is the one said at every start about a fallback that works."""
        text = self.message or self.summary or ""
        return "" if "will use the bundled bubblewrap" in text else text


class McpStatus(Scoped):
    name: str = ""
    status: str = ""
    error: str | None = None


class RequestResolved(Scoped, kw_only=True):
    request_id: RequestId


class FileGrants(_Wire):
    read: list[str] | None = None
    write: list[str] | None = None
    entries: list[dict[str, Any]] | None = None


class Grants(_Wire):
    network: dict[str, Any] | None = None
    file_system: FileGrants | None = None


class CodexRequest(Scoped):
    """The union of the requests that Codex sends us."""

    item_id: str | None = None
    reason: str | None = None
    command: str | None = None
    cwd: str | None = None
    additional_permissions: Grants | None = None
    network_approval_context: dict[str, Any] | None = None
    permissions: Grants | None = None
    grant_root: str | None = None
    questions: list[dict[str, Any]] = []
    server_name: str | None = None
    message: str | None = None
    requested_schema: dict[str, Any] | None = None
    meta: Any = msgspec.field(default=None, name="_meta")
    url: str | None = None


class OurRequest(Scoped):
    client_user_message_id: str | None = None


decode_delta = msgspec.json.Decoder(Delta).decode
