"""An ACP agent with the faults that the real ones cannot be made to show. A prompt's last word picks one.

It has no model and cannot resume. It answers with all the prompts that it has been sent.
"""

import json
import sys

prompts = []
waiting = None


def send(**frame):
    print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)


def say(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": "s", "update": update})


for line in sys.stdin:
    try:
        frame = json.loads(line)
    except ValueError:
        continue
    match frame.get("method"):
        case "initialize":
            send(id=frame["id"], result={"protocolVersion": 1})
        case "session/new":
            send(id=frame["id"], result={"sessionId": "s"})
        case "session/prompt":
            prompts.append("".join(block["text"] for block in frame["params"]["prompt"]))
            fault = prompts[-1].split()[-1]
            say(json.dumps(prompts))
            if fault == "exit":
                sys.exit("out of memory")
            if fault in ("wait", "hang"):
                waiting = frame["id"] if fault == "wait" else None
            else:
                usage = {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}
                send(id=frame["id"], result={"stopReason": "end_turn", "usage": usage})
        case "session/cancel":
            if waiting:
                send(id=waiting, result={"stopReason": "end_turn"})
        case str():
            send(id=frame["id"], error={"code": -32601, "message": "Method not found"})
