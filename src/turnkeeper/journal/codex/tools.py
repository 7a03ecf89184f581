"""Codex's items as the payloads of `tool.started` and `tool.completed`."""

from typing import Any, TypeVar

from turnkeeper.api import payloads as p
from turnkeeper.journal.codex.frames import Item

Call = TypeVar("Call", bound=p.ToolCall)

_KINDS = {
    "commandExecution": "command",
    "fileChange": "file_change",
    "mcpToolCall": "mcp",
    "dynamicToolCall": "function",
    "collabAgentToolCall": "agent",
    "webSearch": "web_search",
    "imageView": "image",
    "imageGeneration": "image",
    "sleep": "sleep",
}


def _read_change(change: dict[str, Any]) -> p.PatchedFile:
    kind = change.get("kind")
    details = kind if isinstance(kind, dict) else {"type": kind}
    return {
        "path": str(change.get("path")),
        "kind": details.get("type"),
        "moved_to": details.get("move_path"),
        "diff": change.get("diff"),
    }


def read_tool_call(item: Item, payload_type: type[Call]) -> Call | None:
    """Describe a tool call. Returns None for an item that is no tool, or that we do not know."""
    kind = _KINDS.get(item.type)
    if kind is None:
        return None
    changes = [_read_change(change) for change in item.changes]
    name = ".".join(str(part) for part in (item.server, item.tool) if part)
    paths = ", ".join(change["path"] for change in changes)
    return payload_type(
        item_id=item.id,
        kind=kind,
        title=item.command or paths or name or item.query or item.path or kind,
        status="running" if item.status == "inProgress" else item.status,
        command=item.command,
        cwd=item.cwd,
        output=item.aggregated_output,
        exit_code=item.exit_code,
        duration_ms=item.duration_ms,
        changes=changes,
        server=item.server,
        tool=item.tool,
        arguments=item.arguments,
        result=item.result if item.result is not None else item.content_items,
        error=item.error,
        prompt=item.prompt,
        agents=item.receiver_thread_ids,
    )
