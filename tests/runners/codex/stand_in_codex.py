"""Misbehaves as the real Codex has been reported to, and cannot be made to. The prompt picks the fault."""

import json
import sys
import time

THREAD = {"threadId": "thread"}
turns = []


def write(line):
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


def send(**frame):
    write(json.dumps(frame).encode())


def begin():
    turns.append({"id": f"turn-{len(turns)}", "status": "inProgress"})
    send(method="turn/started", params={**THREAD, "turn": turns[-1]})


def finish(text, status="completed", announce=True):
    item = {"type": "agentMessage", "id": f"message-{len(turns)}", "text": text}
    if text:
        send(method="item/completed", params={**THREAD, "turnId": turns[-1]["id"], "item": item})
    turns[-1]["status"] = status
    if announce:
        send(method="turn/completed", params={**THREAD, "turn": turns[-1]})


def run_turn(request_id, fault):
    if fault == "never answers":
        return
    send(id=request_id, result={})
    begin()
    if fault == "garbage":
        for line in (
            b"\xff\xfe",
            b"not json",
            b"",
            b"[1]",
            b'{"method":"turn/completed","params":7}',
            b"[" * 100_000,
        ):
            write(line)
        send(method="from/the/future", params={"blob": "x" * 50_000_000})
        send(method="item/completed", params={**THREAD, "item": {"type": "hologram", "id": "h"}})
        send(id=0, method="question/from/the/future", params={})
        finish(sys.stdin.readline().strip())
    elif fault == "never ends":
        finish("the final answer", announce=False)
    elif fault == "new status":
        finish("half", status="evaporated")
    elif fault == "empty success":
        send(method="error", params={**THREAD, "error": {"message": "it broke", "codexErrorInfo": "novel"}})
        finish("")
    elif fault == "goes on by itself":
        finish("asked for")
        time.sleep(1)
        begin()
        finish("not asked for")


while line := sys.stdin.readline():
    request = json.loads(line)
    if request["method"] == "turn/start":
        run_turn(request["id"], request["params"]["input"][0]["text"])
    elif request["method"] == "command/exec":
        send(id=request["id"], result={"exitCode": 0, "stdout": "sandboxed\n", "stderr": ""})
    elif "id" in request and not (request["method"] == "initialize" and "--mute" in sys.argv):
        send(id=request["id"], result={"thread": {"id": "thread"}, "data": turns[-1:]})
