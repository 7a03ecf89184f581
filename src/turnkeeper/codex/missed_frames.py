"""Rebuilds, from its rollout, the frames of a turn that Codex did not get to write."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from turnkeeper.api.sessions import Usage
from turnkeeper.codex.rollouts import Line, make_line_decoder
from turnkeeper.journal.codex.frames import TokenCounts
from turnkeeper.journal.state import Connection, RunningTurn

Frame = dict[str, Any]


class _Part(Struct):
    text: str = ""


class _Item(Struct):
    type: str
    id: str = ""
    client_id: str | None = None
    content: list[_Part] = []
    phase: str | None = None
    questions: list[dict[str, Any]] | None = None


class _Tokens(Struct):
    total_token_usage: Usage
    last_token_usage: Usage


class _Error(Struct):
    message: str


class _Payload(Struct):
    type: str = ""
    turn_id: str | None = None
    item: _Item | None = None
    info: _Tokens | None = None
    last_agent_message: str | None = None
    error: _Error | None = None


_decode_line = make_line_decoder(Line[_Payload])


@dataclass(frozen=True)
class Missed:
    frames: list[Frame]
    # The model's last word is a call of a tool, which may be waiting for an answer from us.
    in_tool_call: bool = False


def read_missed_frames(rollout: Path, turn: RunningTurn, codex: Connection) -> Missed:
    """Return the turn's messages, usage and ending, as far as the journal lacks them. It blocks."""
    payloads = _read_turn(rollout, turn)
    if not payloads:
        return Missed([])
    scope = {"threadId": codex.thread_id, "turnId": payloads[0].turn_id}
    counted = codex.token_totals.get(codex.thread_id or "", 0)
    frames = [
        {"method": method, "params": {**scope, **params}, "recoveredFrom": "rollout"}
        for method, params in _translate(payloads, turn, counted)
    ]
    tool_steps = [payload.type for payload in payloads if payload.type.endswith(("_call", "_output"))]
    return Missed(frames, in_tool_call=tool_steps[-1:] in (["function_call"], ["custom_tool_call"]))


def _read_turn(rollout: Path, turn: RunningTurn) -> list[_Payload]:
    """Return what follows the turn's start, which comes first; nothing if it is not the thread's latest."""
    payloads: list[_Payload] = []
    with rollout.open("rb") as lines:
        for line in filter(None, map(_decode_line, lines)):
            if line.payload.type == "task_started":
                payloads = []
            payloads.append(line.payload)
    if not payloads or payloads[0].type != "task_started":
        return []
    prompted = any(payload.item and payload.item.client_id == turn.message_id for payload in payloads)
    return payloads if prompted or payloads[0].turn_id == turn.codex_id else []


def _translate(payloads: list[_Payload], turn: RunningTurn, counted: int) -> Iterator[tuple[str, Frame]]:
    codex_id = payloads[0].turn_id
    if turn.codex_id is None:
        yield "turn/started", {"turn": {"id": codex_id}}
    # The rollout may not have reached the journal's latest message yet.
    caught_up = turn.message is None
    for payload in payloads:
        item = payload.item
        tokens = payload.info
        if item and item.type == "UserMessage":
            yield "item/completed", {"item": {"type": "userMessage", "clientId": item.client_id}}
        elif item and item.type == "AgentMessage":
            if caught_up:
                text = "".join(part.text for part in item.content)
                said = {"id": item.id, "text": text, "phase": item.phase, "questions": item.questions}
                yield "item/completed", {"item": {"type": "agentMessage", **said}}
            elif turn.message:
                caught_up = item.id == turn.message.item_id
        elif tokens and tokens.total_token_usage.total_tokens > counted:
            usage = {
                "total": _to_wire_counts(tokens.total_token_usage),
                "last": _to_wire_counts(tokens.last_token_usage),
            }
            yield "thread/tokenUsage/updated", {"tokenUsage": usage}
        elif payload.type == "task_complete" and payload.turn_id == codex_id:
            yield "turn/completed", {"turn": {"id": codex_id, **_judge_ending(payload)}}


def _to_wire_counts(usage: Usage) -> TokenCounts:
    return TokenCounts(*msgspec.structs.astuple(usage))


def _judge_ending(ending: _Payload) -> Frame:
    if ending.last_agent_message is not None and ending.error is None:
        return {"status": "completed"}
    error = ending.error or _Error("Codex's output was lost, and its rollout holds no reply.")
    return {"status": "failed", "error": error}
