"""What `codex exec --json` prints. It has no times, no prompts and no ids for turns."""

from typing import Any

import msgspec
from msgspec import Struct

from turnkeeper.protocol.frames import TokenCounts
from turnkeeper.replay.formats.content import camel
from turnkeeper.replay.ledger import Ledger
from turnkeeper.replay.narrator import Json, Narrator

_TOOLS = {
    "command_execution": "commandExecution",
    "file_change": "fileChange",
    "mcp_tool_call": "mcpToolCall",
    "collab_tool_call": "collabAgentToolCall",
    "web_search": "webSearch",
}


class _Usage(Struct):
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_output_tokens: int = 0


class _Step(Struct):
    text: str = ""
    completed: bool = False


class _Item(Struct):
    type: str
    id: str = ""
    text: str = ""
    message: str = ""
    status: str | None = None
    items: list[_Step] = []
    command: str | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    changes: list[dict[str, Any]] = []
    server: str | None = None
    tool: str | None = None
    arguments: Any = None
    result: Any = None
    error: Any = None
    query: str | None = None
    prompt: str | None = None
    receiver_thread_ids: list[str] = []


class _Error(Struct):
    message: str = ""


class _Line(Struct):
    type: str = ""
    thread_id: str | None = None
    item: _Item | None = None
    usage: _Usage | None = None
    error: _Error | None = None
    message: str = ""


_decode = msgspec.json.Decoder(_Line).decode


def _tool(item: _Item) -> Json:
    is_agent = item.type == "collab_tool_call"
    return {
        "type": _TOOLS[item.type],
        "id": item.id,
        "status": item.status and camel(item.status),
        "command": item.command,
        "aggregatedOutput": None if item.status == "in_progress" else item.aggregated_output,
        "exitCode": item.exit_code,
        "changes": item.changes,
        "server": item.server,
        "tool": camel(item.tool) if is_agent and item.tool else item.tool,
        "arguments": item.arguments,
        "result": item.result,
        "error": item.error,
        "query": item.query,
        "prompt": item.prompt,
        "receiverThreadIds": item.receiver_thread_ids,
    }


class ExecJson:
    name = "exec"

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._narrators: dict[str | None, Narrator] = {}
        self._thread_id: str | None = None
        self._totals: dict[str | None, tuple[int, ...]] = {}

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool:
        kind = str(line.get("type"))
        has_item = kind.startswith("item.") and "item" in line
        return has_item or kind in ("thread.started", "turn.started", "turn.completed", "turn.failed")

    def take(self, line: bytes) -> None:
        said = _decode(line)
        if said.type == "thread.started":
            self.finish()
            self._thread_id = said.thread_id
        if self._thread_id not in self._narrators:
            self._narrators[self._thread_id] = Narrator(self._ledger, self._thread_id)
        narrator = self._narrators[self._thread_id]
        match said.type:
            case "thread.started":
                pass
            case "turn.started":
                narrator.start(None)
                narrator.open()
            case "item.started" | "item.updated" | "item.completed" if said.item:
                self._item(narrator, said.item, said.type)
            case "turn.completed":
                narrator.open()
                if said.usage:
                    narrator.spend(self._spent(said.usage))
                narrator.end("completed")
            case "turn.failed":
                narrator.end("failed", {"message": (said.error or _Error()).message})
            case "error":
                retrying = said.message.startswith("Reconnecting")
                narrator.notify("error", {"error": {"message": said.message}, "willRetry": retrying})
            case _:
                self._ledger.pass_over("unknown_record")

    def finish(self) -> None:
        if narrator := self._narrators.get(self._thread_id):
            narrator.close()

    def _item(self, narrator: Narrator, item: _Item, change: str) -> None:
        done = change == "item.completed"
        if item.type == "error":
            narrator.notice("codex_warning", item.message)
        elif item.type in _TOOLS:
            narrator.open()
            if change != "item.updated":
                narrator.item(_tool(item), done=done)
        elif item.type == "todo_list":
            narrator.open()
            plan = [{"step": s.text, "status": "completed" if s.completed else "pending"} for s in item.items]
            narrator.notify("turn/plan/updated", {"plan": plan})
        elif item.type in ("agent_message", "reasoning"):
            narrator.open()
            if done:
                kind = camel(item.type)
                narrator.item({"type": kind, "id": item.id, "text": item.text, "summary": [item.text]})
        else:
            self._ledger.pass_over("unknown_record")

    def _spent(self, usage: _Usage) -> TokenCounts:
        """Codex prints the thread's total, which after `exec resume` includes the earlier runs."""
        counts = msgspec.structs.astuple(usage)
        before, self._totals[self._thread_id] = self._totals.get(self._thread_id), counts
        if before and all(now >= then for now, then in zip(counts, before, strict=True)):
            counts = tuple(now - then for now, then in zip(counts, before, strict=True))
        spent = TokenCounts(*counts)
        spent.total_tokens = spent.input_tokens + spent.output_tokens
        return spent
