"""An agent's tool calls, which come as a series of partial updates, as `tool.*` events."""

import difflib
from typing import Any, TypeVar, cast

from turnkeeper.api import payloads as p
from turnkeeper.formatting import shorten
from turnkeeper.journal.acp.command_reports import read_gemini_report
from turnkeeper.journal.acp.frames import Content, Update
from turnkeeper.journal.acp.messages import complete_text
from turnkeeper.journal.acp.state import OpenTool
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import MAX_COMMAND_KEPT, RunningCommand

Call = TypeVar("Call", bound=p.ToolCall)

# Comparing more lines than this could hold up every session. The turn's checkpoints have the change.
MAX_LINES_COMPARED = 5000

_KINDS = {
    "execute": "command",
    "edit": "file_change",
    "delete": "file_change",
    "move": "file_change",
    "fetch": "web_search",
}
_ENDINGS = ("completed", "failed", "cancelled")


def get_kind(tool: OpenTool) -> str:
    return _KINDS.get(tool.kind, "function")


def get_command(tool: OpenTool) -> str | None:
    """Return what a tool of the kind `execute` runs. An agent that sends no input has it in the title."""
    if tool.kind != "execute":
        return None
    command = tool.input.get("command") if isinstance(tool.input, dict) else None
    return command if isinstance(command, str) else tool.title


def on_tool_update(r: Reduction, update: Update) -> None:
    tool = merge_update(r, update)
    # Claude Code names a call as the model begins it, before there is any input.
    if update.status not in (None, "pending") or tool.input != {}:
        announce(r, update.tool_call_id, tool)
    if update.status in _ENDINGS:
        _complete(r, update, tool)


def merge_update(r: Reduction, update: Update) -> OpenTool:
    """Return the call that an update is about, with the fields that it gives."""
    tools = r.acp.tools
    if update.tool_call_id not in tools:
        tools[update.tool_call_id] = OpenTool(r.sent_turn_id, update.agent)
        if update.agent is None:
            complete_text(r)
            if turn := r.sent_turn:
                turn.open_message = None
    tool = tools[update.tool_call_id]
    tool.title = update.title or tool.title
    tool.name = update.name or tool.name
    tool.kind = update.kind or tool.kind
    if update.raw_input is not None:
        tool.input = update.raw_input
    if update.locations:
        tool.paths = [location.path for location in update.locations]
    if changes := [_read_change(part) for part in _list_parts(update) if part.type == "diff"]:
        tool.changes = changes
    if update.meta and update.meta.terminal_output:
        tool.output = update.meta.terminal_output.data
    if update.meta and update.meta.terminal_exit:
        tool.exit_code = update.meta.terminal_exit.exit_code
    r.touch("tool.updated")
    return tool


def announce(r: Reduction, item_id: str, tool: OpenTool) -> None:
    """Report that the call has started, unless that has been done."""
    if tool.announced:
        return
    tool.announced = True
    if turn := r.sent_turn:
        turn.tools[item_id] = get_kind(tool)
    if command := get_command(tool):
        r.state.agent.commands[item_id] = RunningCommand(shorten(command, MAX_COMMAND_KEPT), tool.turn_id)
    r.emit(tool.turn_id, _describe(p.ToolStarted, item_id, tool, status="running"), tool.agent)
    r.touch("tool.started")


def _complete(r: Reduction, update: Update, tool: OpenTool) -> None:
    item_id = update.tool_call_id
    state = r.state
    del r.acp.tools[item_id]
    state.agent.commands.pop(item_id, None)
    if state.turn:
        state.turn.tools.pop(item_id, None)
    text = "\n".join(part.content.text for part in _list_parts(update) if part.content and part.content.text)
    has_failed = update.status != "completed"
    if tool.kind == "execute":
        # Gemini CLI says `completed` of a command that has failed, or that a cancel has killed.
        has_failed |= r.acp.name == "gemini" and read_gemini_report(tool, text)
        has_failed |= state.turn is not None and state.turn.interrupt_sent
    status = "failed" if has_failed else "completed"
    for call_id, call in list(state.agent.their_calls.items()):
        if call.approval and call.approval.item_id == item_id:
            if call.verdict and call.verdict.decision == "deny":
                status = "declined"
            r.withdraw(call_id, f"{r.acp.title} withdrew the request")
    output = tool.output if tool.output is not None else text
    results: dict[str, Any]
    if tool.kind == "execute":
        results = {"output": output, "exit_code": tool.exit_code}
        if output:
            r.emit(tool.turn_id, p.ToolOutput(item_id, output), tool.agent)
    else:
        results = {"result" if status == "completed" else "error": output or update.raw_output}
    r.emit(tool.turn_id, _describe(p.ToolCompleted, item_id, tool, status=status, **results), tool.agent)
    r.touch("tool.completed")


def _describe(payload_type: type[Call], item_id: str, tool: OpenTool, **fields: Any) -> Call:
    kind = get_kind(tool)
    command = get_command(tool)
    paths = ", ".join(change["path"] for change in tool.changes)
    if kind == "function":
        fields |= {"tool": tool.name, "arguments": tool.input}
    return payload_type(
        item_id=item_id,
        kind=kind,
        title=command or paths or tool.title or kind,
        command=command,
        changes=cast("list[p.PatchedFile]", tool.changes),
        **fields,
    )


def _list_parts(update: Update) -> list[Content]:
    return update.content if isinstance(update.content, list) else []


def _read_change(part: Content) -> dict[str, Any]:
    """Describe a change as Codex does: a new file by its content, and any other by its hunks."""
    new = part.new_text or ""
    if not part.old_text:
        return {"path": str(part.path), "kind": "add", "moved_to": None, "diff": new}
    before = part.old_text.splitlines()
    after = new.splitlines()
    diff = None
    if max(len(before), len(after)) <= MAX_LINES_COMPARED:
        hunks = list(difflib.unified_diff(before, after, lineterm=""))[2:]
        diff = "".join(f"{line}\n" for line in hunks)
    return {"path": str(part.path), "kind": "update", "moved_to": None, "diff": diff}
