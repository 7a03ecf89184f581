"""What `codex exec --json` prints. It has no times, no prompts and no ids for turns."""

import operator
from typing import Any

import msgspec
from msgspec import Struct

from turnkeeper.journal.codex import frames as f
from turnkeeper.replay.collector import EventCollector
from turnkeeper.replay.formats.content import Tokens, to_camel_case
from turnkeeper.replay.turn_builder import TurnBuilder

_TOOLS = {
    "command_execution": "commandExecution",
    "file_change": "fileChange",
    "mcp_tool_call": "mcpToolCall",
    "collab_tool_call": "collabAgentToolCall",
    "web_search": "webSearch",
}


class _Step(Struct):
    text: str = ""
    completed: bool = False


class _Item(Struct, gc=False):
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


class _Line(Struct, gc=False):
    type: str = ""
    thread_id: str | None = None
    item: _Item | None = None
    usage: Tokens | None = None
    error: _Error | None = None
    message: str = ""


_decode = msgspec.json.Decoder(_Line).decode


def _to_tool_item(item: _Item) -> f.Item:
    return f.Item(
        _TOOLS[item.type],
        item.id,
        item.status and to_camel_case(item.status),
        command=item.command,
        aggregated_output=None if item.status == "in_progress" else item.aggregated_output,
        exit_code=item.exit_code,
        changes=item.changes,
        server=item.server,
        tool=to_camel_case(item.tool) if item.tool and item.type == "collab_tool_call" else item.tool,
        arguments=item.arguments,
        result=item.result,
        error=item.error,
        query=item.query,
        prompt=item.prompt,
        receiver_thread_ids=item.receiver_thread_ids,
    )


class ExecJson:
    name = "exec"

    def __init__(self, collector: EventCollector) -> None:
        self._collector = collector
        self._builder: TurnBuilder | None = None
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
            self._builder = TurnBuilder(self._collector, said.thread_id)
            return
        builder = self._builder = self._builder or TurnBuilder(self._collector, None)
        match said.type:
            case "item.completed" | "item.started" | "item.updated" if said.item:
                self._item(builder, said.item, said.type)
            case "turn.started":
                builder.start(None)
                builder.open()
            case "turn.completed":
                builder.open()
                if said.usage:
                    builder.spend(self._compute_turn_usage(builder.thread_id, said.usage))
                builder.end("completed")
            case "turn.failed":
                builder.end("failed", f.TurnError((said.error or _Error()).message))
            case "error":
                retrying = said.message.startswith("Reconnecting")
                builder.notify("error", f.ErrorReported(error=f.TurnError(said.message), will_retry=retrying))
            case _:
                self._collector.pass_over("unknown_record")

    def finish(self) -> None:
        if self._builder:
            self._builder.finish()

    def _item(self, builder: TurnBuilder, item: _Item, change: str) -> None:
        done = change == "item.completed"
        if item.type in _TOOLS:
            builder.open()
            if change != "item.updated":
                builder.item(_to_tool_item(item), done=done)
        elif item.type in ("agent_message", "reasoning"):
            builder.open()
            if done:
                builder.item(f.Item(to_camel_case(item.type), item.id, text=item.text, summary=[item.text]))
        elif item.type == "todo_list":
            builder.open()
            plan = [{"step": s.text, "status": "completed" if s.completed else "pending"} for s in item.items]
            builder.notify("turn/plan/updated", f.PlanUpdated(plan=plan))
        elif item.type == "error":
            builder.notice("codex_warning", item.message)
        else:
            self._collector.pass_over("unknown_record")

    def _compute_turn_usage(self, thread_id: str | None, usage: Tokens) -> f.TokenCounts:
        """Return what this turn used.

        Codex prints the thread's total, which after `exec resume` includes the earlier runs.
        """
        counts = msgspec.structs.astuple(usage.counts())
        before = self._totals.get(thread_id)
        self._totals[thread_id] = counts
        if before and all(map(operator.ge, counts, before)):
            counts = tuple(map(operator.sub, counts, before))
        spent = f.TokenCounts(*counts)
        spent.total_tokens = spent.input_tokens + spent.output_tokens
        return spent
