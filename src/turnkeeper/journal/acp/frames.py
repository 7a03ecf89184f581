"""The parts of ACP that we read. Other fields are skipped; enums are open."""

from typing import Any

import msgspec
from msgspec import Struct, field

from turnkeeper.api.sessions import Usage

VERSION = 1

UPDATE = "session/update"
PROMPT = "session/prompt"
CANCEL = "session/cancel"
REQUEST_PERMISSION = "session/request_permission"
# No agent knows these two, so each is answered with an error, which shows that all before it arrived.
RECEIPT = "_turnkeeper/receipt"
BARRIER = "_turnkeeper/barrier"

# Begins the id of each of our prompts, so that its reply is known with no state.
PROMPT_ID = "prompt-"

MESSAGE_CHUNK = "agent_message_chunk"
THOUGHT_CHUNK = "agent_thought_chunk"
CHUNKS = (MESSAGE_CHUNK, THOUGHT_CHUNK)


class _Wire(Struct, rename="camel"):
    pass


class _ClaudeMeta(_Wire):
    parent_tool_use_id: str | None = None


class _TerminalOutput(Struct):
    data: str = ""


class _TerminalExit(Struct):
    exit_code: int | None = None


class Extensions(Struct):
    """What agents add to an update in `_meta`."""

    claude: _ClaudeMeta | None = field(default=None, name="claudeCode")
    terminal_output: _TerminalOutput | None = None
    terminal_exit: _TerminalExit | None = None
    # Gemini CLI starts a model call again.
    retry: bool = False


class Content(_Wire):
    """A block of a message, or a part of a tool call's content."""

    type: str = ""
    text: str | None = None
    content: "Content | None" = None
    path: str | None = None
    old_text: str | None = None
    new_text: str | None = None


class Location(_Wire):
    path: str = ""


class PlanEntry(_Wire):
    content: str = ""
    status: str = ""


class Update(_Wire):
    """The union of the updates to a session. A field that is None was not sent."""

    session_update: str = ""
    content: Content | list[Content] | None = None
    message_id: str | None = None
    tool_call_id: str = ""
    title: str | None = None
    name: str | None = None
    kind: str | None = None
    status: str | None = None
    locations: list[Location] | None = None
    raw_input: Any = None
    raw_output: Any = None
    entries: list[PlanEntry] = []
    description: str | None = None
    size: int | None = None
    meta: Extensions | None = field(default=None, name="_meta")

    @property
    def text(self) -> str:
        """A chunk's text."""
        return self.content.text or "" if isinstance(self.content, Content) else ""

    @property
    def agent(self) -> str | None:
        """The sub-agent that it is about, which is named by the tool call that started it."""
        return self.meta.claude.parent_tool_use_id if self.meta and self.meta.claude else None


class Notification(_Wire):
    update: Update


class PermissionOption(_Wire):
    option_id: str
    kind: str = ""


class PermissionRequest(_Wire):
    tool_call: Update
    options: list[PermissionOption] = []


class TokenCounts(_Wire):
    input_tokens: int = 0
    output_tokens: int = 0
    thought_tokens: int | None = None
    cached_read_tokens: int | None = None
    total_tokens: int = 0

    def to_usage(self) -> Usage:
        # Some agents count cached tokens as input, and some beside it. All have them in the total.
        total = max(self.total_tokens, self.input_tokens + self.output_tokens)
        return Usage(
            input_tokens=total - self.output_tokens,
            cached_input_tokens=self.cached_read_tokens or 0,
            output_tokens=self.output_tokens,
            reasoning_output_tokens=self.thought_tokens or 0,
            total_tokens=total,
        )


class PromptResult(_Wire):
    stop_reason: str = ""
    usage: TokenCounts | None = None


class SteerResult(_Wire):
    outcome: str = ""


class _PromptCapabilities(_Wire):
    image: bool = False


class _SessionCapabilities(_Wire):
    resume: dict[str, Any] | None = None


class Capabilities(_Wire):
    load_session: bool = False
    prompt_capabilities: _PromptCapabilities = field(default_factory=_PromptCapabilities)
    session_capabilities: _SessionCapabilities = field(default_factory=_SessionCapabilities)


class _Implementation(_Wire):
    version: str | None = None


class InitializeResult(_Wire):
    protocol_version: int
    agent_capabilities: Capabilities = field(default_factory=Capabilities)
    agent_info: _Implementation | None = None


class NewSessionResult(_Wire):
    session_id: str


decode_notification = msgspec.json.Decoder(Notification).decode
