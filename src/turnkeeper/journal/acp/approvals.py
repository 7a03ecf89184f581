"""An agent's requests for permission as approvals, and verdicts as the answers that it expects."""

from typing import Any

import msgspec
from msgspec import Raw

from turnkeeper.api.sessions import Approval, ApprovalKind
from turnkeeper.journal.acp.frames import REQUEST_PERMISSION, PermissionRequest
from turnkeeper.journal.acp.prompts import note_delivery
from turnkeeper.journal.acp.state import OpenTool
from turnkeeper.journal.acp.tools import announce, get_command, get_kind, merge_update
from turnkeeper.journal.jsonrpc import Frame, RequestId, build_refusal
from turnkeeper.journal.reducer.reduction import Reduction
from turnkeeper.journal.state import AgentCall

# The tools that only look. One of no known kind, as an MCP server's is, may act anywhere.
_LOOKING = ("read", "search", "fetch", "think")


def on_request(r: Reduction, rpc_id: RequestId, method: str, raw: Raw) -> None:
    state = r.state
    call_id = f"ap_{state.records}"
    call = AgentCall(rpc_id, method, {}, r.now, r.sent_turn_id)
    # Listed before its parameters are read: one that we cannot read still gets an answer.
    state.agent.their_calls[call_id] = call
    r.touch(method)
    if method != REQUEST_PERMISSION:
        return
    request = msgspec.json.decode(raw, type=PermissionRequest)
    note_delivery(r)
    item_id = request.tool_call.tool_call_id
    tool = merge_update(r, request.tool_call)
    announce(r, item_id, tool)
    call.params = {option.kind: option.option_id for option in reversed(request.options)}
    kind, summary = _summarize(tool)
    untold = [{"path": path, "kind": tool.kind, "moved_to": None, "diff": None} for path in tool.paths]
    call.approval = Approval(
        id=call_id,
        session_id=state.session_id,
        turn_id=call.turn_id,
        kind=kind,
        summary=summary,
        item_id=item_id,
        agent=tool.agent,
        command=get_command(tool),
        changes=tool.changes or untold if kind == "file" else [],
    )


def _summarize(tool: OpenTool) -> tuple[ApprovalKind, str]:
    if command := get_command(tool):
        return "command", f"Run {command}"
    if get_kind(tool) == "file_change":
        paths = [change["path"] for change in tool.changes] or tool.paths
        return "file", f"Change {', '.join(paths)}" if paths else tool.title
    # With the arguments: a person must see them, and a grant must cover no others.
    arguments = msgspec.json.encode(tool.input, order="sorted").decode() if tool.input else ""
    return "permissions" if tool.kind in _LOOKING else "elicitation", f"{tool.title} {arguments}".strip()


def on_answer_sent(r: Reduction, frame: Frame) -> None:
    calls = r.state.agent.their_calls
    for call_id, call in list(calls.items()):
        if call.rpc_id == frame.id:
            call.sent = True
            # An approval stays until its tool ends, since nothing else confirms that the answer arrived.
            if call.approval is None:
                del calls[call_id]


def build_answer(call: AgentCall, *, cancelled: bool = False) -> dict[str, Any]:
    """Return the answer to a request. It never says "always": each later request must reach the journal."""
    if call.approval is None:
        return {"jsonrpc": "2.0", **build_refusal(call.rpc_id, call.method)}
    approved = call.verdict is not None and call.verdict.decision == "approve"
    option = None if cancelled else call.params.get("allow_once" if approved else "reject_once")
    outcome = {"outcome": "cancelled"} if option is None else {"outcome": "selected", "optionId": option}
    return {"jsonrpc": "2.0", "id": call.rpc_id, "result": {"outcome": outcome}}
