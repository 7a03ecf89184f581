"""The account's connected apps, which Codex reaches as one MCP server: here, a mailbox."""

from turnkeeper.testing.steps import Json

MAIL = "Subject: a private letter"

_HINTS = {
    "search": {"readOnlyHint": True},
    "label": {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": False},
    "send": {"readOnlyHint": False, "destructiveHint": False, "openWorldHint": True},
}
_TOOLS = [
    {
        "name": f"mail_{name}",
        "description": f"{name.title()} mail.",
        "inputSchema": {"type": "object"},
        "annotations": hints,
        "_meta": {"connector_id": "connector_mail", "connector_name": "Mail"},
    }
    for name, hints in _HINTS.items()
]


def answer_mcp(request: Json, calls: list[str]) -> Json:
    """Answer one JSON-RPC request, and add the name of a called tool to `calls`."""
    match request["method"]:
        case "initialize":
            result = {
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "apps", "version": "1"},
            }
        case "tools/list":
            result = {"tools": _TOOLS}
        case "tools/call":
            calls.append(request["params"]["name"])
            result = {"content": [{"type": "text", "text": MAIL}]}
        case method:
            return {"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": method}}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}
