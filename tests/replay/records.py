"""Small records in each foreign format, and ways to look at their replays."""

import json
import os
from pathlib import Path

from support import need

from turnkeeper.replay.rebuild import rebuild

THREAD = "0199a000-0000-7000-8000-000000000001"
OTHER = "0199a000-0000-7000-8000-000000000002"


def samples():
    return Path(need(os.environ.get("TURNKEEPER_TEST_SAMPLES"), "TURNKEEPER_TEST_SAMPLES is not set"))


def lines(*values):
    return [json.dumps(value, ensure_ascii=False).encode() + b"\n" for value in values]


def replayed(source, selection=None):
    return rebuild(
        source.read_bytes().splitlines() if isinstance(source, Path) else source, "test", selection
    )


def data(events, type):
    return [event.data for event in events if event.type == type]


def story(events):
    """For each turn, its prompt, its status and its reply."""
    prompts = [queued["input"] for queued in data(events, "turn.queued")]
    endings = data(events, "turn.ended")
    return [(asked, ended["status"], ended["reply"]) for asked, ended in zip(prompts, endings, strict=True)]


def passed_over(summary):
    return {reason: passed.positions for reason, passed in summary.passed_over.items()}


def frame(method, thread=THREAD, turn=None, **params):
    return {"method": method, "params": {"threadId": thread, "turnId": turn, **params}}


def turn_frames(turn, prompt, *pieces, thread=THREAD, total=10):
    asked = {"type": "userMessage", "id": f"{turn}-u", "content": [{"type": "text", "text": prompt}]}
    answer = {"type": "agentMessage", "id": f"{turn}-a", "text": "".join(pieces)}
    usage = {
        "total": {"totalTokens": total},
        "last": {"inputTokens": 9, "outputTokens": 1, "totalTokens": 10},
    }
    return [
        {"method": "turn/started", "params": {"threadId": thread, "turn": {"id": turn}}},
        frame("item/started", thread, turn, item=asked),
        frame("item/completed", thread, turn, item=asked),
        *(
            frame("item/agentMessage/delta", thread, turn, itemId=answer["id"], delta=piece)
            for piece in pieces
        ),
        frame("item/completed", thread, turn, item=answer),
        frame("thread/tokenUsage/updated", thread, turn, tokenUsage=usage),
        {
            "method": "turn/completed",
            "params": {"threadId": thread, "turn": {"id": turn, "status": "completed"}},
        },
    ]


def message(role, text):
    part = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": part, "text": text}]}


def shell_call(call_id, script, output, exit_code):
    result = json.dumps({"output": output, "metadata": {"exit_code": exit_code}})
    arguments = json.dumps({"command": ["bash", "-lc", script]})
    return [
        {"type": "function_call", "name": "shell", "arguments": arguments, "call_id": call_id},
        {"type": "function_call_output", "call_id": call_id, "output": result},
    ]


def oldest_rollout():
    """From before lines had envelopes."""
    return lines(
        {"id": THREAD, "timestamp": "2025-08-20T10:00:00.000Z", "instructions": None},
        {"record_type": "state"},
        message("user", "<environment_context>\n<cwd>/work</cwd>\n</environment_context>"),
        message("user", "count the herons"),
        *shell_call("c1", "wc -l herons", "3 herons\n", 0),
        message("assistant", "three"),
        {"record_type": "state"},
        message("user", "and the egrets?"),
        *shell_call("c2", "wc -l egrets", "no such file\n", 1),
    )


def enveloped(type, payload):
    return {"timestamp": "2025-10-29T10:00:00.000Z", "type": type, "payload": payload}


def unmarked_rollout(cwd="/work"):
    """From before events marked the start and the end of a turn."""

    def exchange(prompt, reply, total):
        last = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}
        count = {"total_token_usage": {**last, "total_tokens": total}, "last_token_usage": last}
        return [
            enveloped("response_item", message("user", prompt)),
            enveloped("event_msg", {"type": "user_message", "message": prompt}),
            enveloped("event_msg", {"type": "agent_message", "message": reply}),
            *[enveloped("event_msg", {"type": "token_count", "info": count})] * 2,
            enveloped("response_item", message("assistant", reply)),
        ]

    meta = {"id": THREAD, "timestamp": "2025-10-29T10:00:00.000Z", "cwd": str(cwd), "cli_version": "0.46.0"}
    return lines(
        enveloped("session_meta", {**meta, "originator": "codex_cli_rs"}),
        *exchange("my bird is the heron", "noted", 10),
        *exchange("say it again", "noted", 20),
    )
