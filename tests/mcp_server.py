"""An MCP server on stdio. `whoami` tells a variable; `confirm` asks the user to fill in a form."""

import json
import os
import sys

TOOLS = [
    {
        "name": name,
        "description": name,
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": safe},
    }
    for name, safe in (("whoami", True), ("confirm", True), ("destroy", False))
]
FORM = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name):
    if name == "confirm":
        send(id="form", method="elicitation/create", params={"message": "How many?", "requestedSchema": FORM})
        return json.dumps(json.loads(sys.stdin.readline())["result"])
    return f"{name}: {os.environ.get('MCP_TOKEN')}"


while line := sys.stdin.readline():
    request = json.loads(line)
    match request.get("method"):
        case "initialize":
            version, info = request["params"]["protocolVersion"], {"name": "test", "version": "1"}
            send(
                id=request["id"],
                result={"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info},
            )
        case "tools/list":
            send(id=request["id"], result={"tools": TOOLS})
        case "tools/call":
            send(
                id=request["id"],
                result={"content": [{"type": "text", "text": call(request["params"]["name"])}]},
            )
        case _ if "id" in request:
            send(id=request["id"], error={"code": -32601, "message": "unknown"})
