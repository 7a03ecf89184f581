"""Tools in a rollout, as the app-server's items.

A rollout always has the model's call and the text that it got back. Depending on Codex's version and
on the tool, it also has an event that says the same more exactly.
"""

import re
import shlex
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.journal.codex.frames import Item
from turnkeeper.replay.formats.content import extract_text, to_camel_case

_SHELLS = ("exec_command", "shell", "shell_command", "container.exec", "local_shell")
_AGENT_NAMESPACES = ("multi_agent_v1", "collaboration")
_PATCH_HEADING = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n", re.MULTILINE)
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,10})$", re.MULTILINE)

# The events of older rollouts, and the items of newer ones.
TOOL_EVENTS = {
    **dict.fromkeys(("exec_command_end", "CommandExecution"), "commandExecution"),
    **dict.fromkeys(("patch_apply_end", "FileChange"), "fileChange"),
    **dict.fromkeys(("mcp_tool_call_end", "McpToolCall"), "mcpToolCall"),
    **dict.fromkeys(("dynamic_tool_call_response", "DynamicToolCall"), "dynamicToolCall"),
    **dict.fromkeys(("web_search_end", "WebSearch"), "webSearch"),
    **dict.fromkeys(("view_image_tool_call", "ImageView"), "imageView"),
    **dict.fromkeys(("image_generation_end", "ImageGeneration"), "imageGeneration"),
    **dict.fromkeys(("collab_agent_spawn_end", "collab_agent_interaction_end"), "collabAgentToolCall"),
    **dict.fromkeys(("collab_waiting_end", "collab_close_end", "CollabAgentToolCall"), "collabAgentToolCall"),
    "Extension": "dynamicToolCall",
}


class Call(Struct):
    type: str
    id: str | None = None
    call_id: str | None = None
    name: str = ""
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    action: dict[str, Any] | None = None
    output: Any = None


class _Duration(Struct):
    secs: int = 0
    nanos: int = 0


class _Change(Struct):
    type: str | None = None
    content: str | None = None
    unified_diff: str | None = None
    move_path: str | None = None


class _Invocation(Struct):
    server: str | None = None
    tool: str | None = None
    arguments: Any = None


class ToolEvent(_Invocation, kw_only=True):
    type: str
    id: str | None = None
    call_id: str | None = None
    kind: Any = None
    status: Any = None
    success: bool | None = None
    duration: _Duration | None = None
    command: list[str] | None = None
    cwd: str | None = None
    aggregated_output: str | None = None
    exit_code: int | None = None
    changes: dict[str, _Change] = {}
    invocation: _Invocation | None = None
    result: Any = None
    error: Any = None
    content_items: Any = None
    query: str | None = None
    path: str | None = None
    prompt: str | None = None
    receiver_thread_ids: list[str] = []
    receiver_thread_id: str | None = None
    new_thread_id: str | None = None


def parse_if_json(value: Any) -> Any:
    """Decode a string that holds JSON, as arguments and outputs often do."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except UNREADABLE:
        return value


def _parse_patch(patch: str) -> list[dict[str, Any]]:
    _, *parts = _PATCH_HEADING.split(patch.rpartition("*** End Patch")[0] or patch)
    changes = []
    for verb, path, diff in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        # Codex gives a new file's content, not a diff.
        content = re.sub(r"(?m)^\+", "", diff) if verb == "Add" else diff
        changes.append({"path": path, "kind": verb.lower(), "diff": content})
    return changes


def convert_call(call: Call, item_id: str) -> Item:
    name = call.name or call.type.removesuffix("_call")
    arguments = call.action or parse_if_json(call.input if call.arguments is None else call.arguments)
    fields = arguments if isinstance(arguments, dict) else {}
    command = fields.get("cmd") or fields.get("command")
    qualified = f"{call.namespace.removesuffix('__')}__{name}" if call.namespace else name
    if name in _SHELLS and isinstance(command, list) and command[:1] == ["apply_patch"]:
        item = Item("fileChange", changes=_parse_patch(extract_text(command[1:])))
    elif name in _SHELLS and command:
        line = shlex.join(map(str, command)) if isinstance(command, list) else str(command)
        item = Item("commandExecution", command=line, cwd=extract_text(fields.get("workdir")) or None)
    elif name == "apply_patch":
        item = Item("fileChange", changes=_parse_patch(extract_text(fields.get("input") or arguments)))
    elif name == "web_search":
        item = Item("webSearch", query=extract_text(fields.get("query") or fields.get("url")) or None)
    elif qualified.startswith("mcp__"):
        server, _, tool = qualified.removeprefix("mcp__").partition("__")
        item = Item("mcpToolCall", server=server, tool=tool, arguments=arguments)
    elif call.namespace in _AGENT_NAMESPACES:
        item = Item(
            "collabAgentToolCall",
            tool=to_camel_case(name),
            prompt=extract_text(fields.get("message")) or None,
        )
    else:
        item = Item("dynamicToolCall", tool=name, arguments=arguments)
    item.id = item_id
    item.status = "inProgress"
    return item


def add_output(item: Item, output: Any) -> Item:
    """Return the call's item once it has its output. Its status is None unless the output tells it."""
    text = extract_text(output)
    exit_code = None
    status = None
    if item.type in ("commandExecution", "fileChange"):
        told = parse_if_json(text)
        heading, found, rest = text.partition("\nOutput:\n")
        if isinstance(told, dict) and isinstance(facts := told.get("metadata"), dict):
            text = extract_text(told.get("output"))
            exit_code = msgspec.convert(facts.get("exit_code"), int | None)
        elif found:
            text = rest
            exit_code = (match := _EXIT_CODE.search(heading)) and int(match[1])
            status = "inProgress" if "Process running with session ID" in heading else None
    if exit_code is not None:
        status = "failed" if exit_code else "completed"
    return msgspec.structs.replace(item, status=status, aggregated_output=text, exit_code=exit_code)


def convert_event(event: ToolEvent, item_id: str) -> Item:
    kind = TOOL_EVENTS[event.type]
    target = event.invocation or event
    result = event.result
    error = event.error
    success = event.success
    if kind == "imageGeneration":
        # The picture itself.
        result = None
    elif isinstance(result, dict) and result.keys() & {"Ok", "Err"}:
        error = result.get("Err")
        result = result.get("Ok")
        success = isinstance(result, dict) and not result.get("isError")
    if event.exit_code is not None:
        success = event.exit_code == 0
    # An older agent event's status is the agent's, not the call's.
    told = event.status if isinstance(event.status, str) and not event.type.startswith("collab_") else None
    tool = target.tool or extract_text(event.kind) or None
    if kind == "collabAgentToolCall":
        tool = to_camel_case(tool or event.type.removeprefix("collab_").removesuffix("_end"))
    took = event.duration
    cwd = event.cwd
    return Item(
        "webSearch" if event.query is not None else kind,
        item_id,
        to_camel_case(told) if told else {True: "completed", False: "failed", None: None}[success],
        command=shlex.join(event.command) if event.command else None,
        cwd=unquote(cwd.removeprefix("file://")) if cwd and cwd.startswith("file://") else cwd,
        aggregated_output=event.aggregated_output,
        exit_code=event.exit_code,
        duration_ms=took.secs * 1000 + took.nanos // 1_000_000 if took else None,
        changes=[
            {
                "path": path,
                "kind": {"type": c.type, "move_path": c.move_path},
                "diff": c.unified_diff or c.content,
            }
            for path, c in event.changes.items()
        ],
        server=target.server,
        tool=None if event.query is not None else tool,
        arguments=target.arguments,
        result=result,
        error=error,
        content_items=event.content_items,
        query=event.query,
        path=event.path,
        prompt=event.prompt,
        receiver_thread_ids=[
            *event.receiver_thread_ids,
            *filter(None, (event.receiver_thread_id, event.new_thread_id)),
        ],
    )
