"""What the reducer remembers of one ACP agent's process, beyond what it does of any agent's."""

from typing import Any

from msgspec import Struct

from turnkeeper.api.sessions import Usage


class OpenText(Struct, omit_defaults=True):
    """A message or a thought so far. ACP sends only its chunks, and never says that it is complete."""

    item_id: str
    # The update's kind, and the agent's own id for the message if it gives one.
    kind: str
    message_id: str | None = None
    text: str = ""


class OpenTool(Struct, omit_defaults=True):
    """A tool call as its updates have described it so far."""

    turn_id: str | None
    agent: str | None = None
    title: str = ""
    name: str | None = None
    kind: str = "other"
    input: Any = None
    paths: list[str] = []
    changes: list[dict[str, Any]] = []
    output: str | None = None
    exit_code: int | None = None
    announced: bool = False


class AcpState(Struct, omit_defaults=True):
    name: str
    title: str
    # Whether the gateway counts its tokens, and that count as far as it is journaled.
    is_metered: bool = False
    metered: Usage = Usage()
    calls: int = 0
    estimated: int = 0
    # Those two counts, as of the latest prompt.
    calls_before: int = 0
    estimated_before: int = 0
    context_window: int | None = None
    # Until its first prompt, an update can only be history, which the journal has already.
    prompted: bool = False
    # The ids of requests with no reply yet.
    prompt: str | None = None
    receipt: str | None = None
    barrier: str | None = None
    # Whether the latest prompt is known to have arrived.
    delivered: bool = False
    text: OpenText | None = None
    tools: dict[str, OpenTool] = {}
