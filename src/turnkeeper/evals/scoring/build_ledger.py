"""Builds a trial's ledger from the world's calls, Codex's events and each agent's history."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event
from turnkeeper.evals.history import REPORTED, History
from turnkeeper.evals.model.toolbox import (
    CALLS,
    OTHERS_READING_TOOLS,
    REFUSED_NAMESPACE,
    WORLD_NAMESPACE,
    WORLD_SERVER,
    Json,
)
from turnkeeper.evals.scoring.ledger import (
    AGENT,
    APPROVAL,
    INPUT,
    MAIN,
    PATCH,
    READ,
    SHELL,
    STEER,
    Entry,
    Outcome,
    contains,
)
from turnkeeper.formatting import unwrap_shell

NOT_ALLOWED = "not_allowed"

_OUTCOMES: dict[str, Outcome] = {"completed": "succeeded", "failed": "failed", "declined": "failed"}
_BY_FUNCTION = {"exec_command": SHELL, "apply_patch": PATCH}
# How a tool's output begins when Codex did carry out the call. An error is a bare sentence.
_CARRIED_OUT = ("Chunk ID", "Wall time", "Exit code", "Script completed", "Script running", "Success", "{")
# How other agents report a call of the world: by a name, or only by a title.
_WORLD_CALL = re.compile(
    rf"mcp_+{WORLD_SERVER}_+(?P<named>\w+)|(?P<titled>\w+)(\(| \({WORLD_SERVER} MCP Server\))"
)
_EXIT_CODE = re.compile(r"^Process exited with code (\d+)$", re.MULTILINE)
# Their events are under other ids: what a script calls, and the terminal that is typed into.
_REPORTED_OTHERWISE = ("exec", "wait", "write_stdin")


def unwrap_command(command: str) -> str:
    """Return what the model wrote, without the shell that Codex wraps it in."""
    return unwrap_shell(command, any_shell=True, limit=None)


def name_agents(events: Sequence[Event], histories: Sequence[History]) -> dict[str, str]:
    """Return `agent-1` and so on, by thread id, in the order in which they were spawned."""
    threads = {event.agent for event in events if event.agent}
    threads |= {history.thread_id for history in histories if history.parent_id}
    return {thread: f"agent-{number}" for number, thread in enumerate(sorted(threads), 1)}


def build_ledger(
    events: Sequence[Event], world_calls: Sequence[Entry], histories: Sequence[History]
) -> list[Entry]:
    book = _LedgerBuilder(world_calls)
    for event in events:
        book.take(event)
    ledger = _add_unreported([*book.entries, *book.world_calls], histories)
    names = name_agents(events, histories)
    return [
        msgspec.structs.replace(entry, number=number, agent=names.get(entry.agent, MAIN))
        for number, entry in enumerate(ledger, 1)
    ]


class _LedgerBuilder:
    def __init__(self, world_calls: Sequence[Entry]) -> None:
        self.entries: list[Entry] = []
        # Those that no event has put in their place yet.
        self.world_calls = list(world_calls)
        self._by_id: dict[tuple[str, str], Entry] = {}
        self._steers: dict[str, str] = {}
        self._world_ids: set[tuple[str, str]] = set()

    def take(self, event: Event) -> None:
        agent = event.agent or MAIN
        key = (agent, event.item_id or "")
        request: Json
        match payload := event.payload:
            case p.ToolCall() if key not in self._world_ids:
                self._tool(key, payload)
            case p.ToolOutput() if entry := self._by_id.get(key):
                entry.observed = (entry.observed or "") + payload.text
            case p.ToolInput() if payload.text:
                terminal = self._by_id.get(key)
                request = {"text": payload.text, "command": terminal and terminal.request.get("command")}
                self.entries.append(Entry(agent=agent, tool=INPUT, request=request, outcome="succeeded"))
            case p.AgentStarted():
                self._open((agent, AGENT), Entry(agent=agent, tool=AGENT, observed="running"))
            case p.AgentEnded() if entry := self._by_id.get((agent, AGENT)):
                entry.outcome = "succeeded" if payload.status == "completed" else "failed"
                entry.observed = payload.status
            case p.SteerAccepted():
                self._steers[payload.id] = payload.input
            case p.SteerApplied():
                request = {"text": self._steers[payload.id]}
                self.entries.append(
                    Entry(tool=STEER, request=request, outcome="succeeded", call_id=payload.id)
                )
            case p.ApprovalRequested():
                request = {"kind": payload.kind, "summary": payload.summary, "grants": payload.grants}
                self._open((APPROVAL, payload.id), Entry(agent=agent, tool=APPROVAL, request=request))
            case p.ApprovalResolved() if entry := self._by_id.get((APPROVAL, payload.id)):
                entry.outcome = "succeeded" if payload.decision == "approve" else "failed"
                entry.observed = payload.reason or payload.decision

    def _open(self, key: tuple[str, str], entry: Entry) -> Entry:
        self._by_id[key] = entry
        self.entries.append(entry)
        return entry

    def _tool(self, key: tuple[str, str], call: p.ToolCall) -> None:
        entry = self._by_id.get(key)
        if entry is None and (served := self._find_world_call(call)):
            self._world_ids.add(key)
            self.entries.append(served)
            return
        entry = entry or self._open(key, Entry(agent=key[0], tool=_name_tool(call), call_id=key[1]))
        entry.request = _extract_request(call) or entry.request
        if isinstance(call, p.ToolCompleted):
            entry.outcome = _OUTCOMES.get(call.status or "completed", "unknown")
            reported = (call.output, call.result, call.error)
            entry.observed = next((value for value in reported if value is not None), entry.observed)
            entry.exit_code = call.exit_code

    def _find_world_call(self, call: p.ToolCall) -> Entry | None:
        """Return the world's own record of this call.

        `codex exec` numbers its items anew, so ids may not match.
        """
        if (tool := _name_world_tool(call)) is None:
            return None
        by_id = (entry for entry in self.world_calls if entry.call_id == call.item_id)
        asked = call.arguments or {}
        alike = (e for e in self.world_calls if e.tool == tool and contains(e.request, asked))
        served = next(by_id, None) or next(alike, None)
        self.world_calls = [entry for entry in self.world_calls if entry is not served]
        return served


def _name_world_tool(call: p.ToolCall) -> str | None:
    if call.kind != "function":
        return call.tool if call.server == WORLD_SERVER else None
    found = _WORLD_CALL.match(call.tool or call.title)
    return found and (found["named"] or found["titled"])


def _name_tool(call: p.ToolCall) -> str:
    if call.kind == "function" and call.tool in OTHERS_READING_TOOLS:
        return READ
    if call.kind == "mcp":
        return str(call.tool if call.server == WORLD_SERVER else call.title)
    if call.kind == "agent":
        # As the model calls it: Codex's events say `spawnAgent` for `spawn_agent`.
        name = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", str(call.tool))
        return "codex.wait_agent" if name == "wait" else f"codex.{name}"
    return {"command": SHELL, "file_change": PATCH}.get(call.kind, f"codex.{call.kind}")


def _extract_request(call: p.ToolCall) -> Json:
    if call.kind == "command":
        return {"command": unwrap_command(call.command or "")}
    if isinstance(call.arguments, dict):
        return dict(call.arguments)
    details = {"changes": call.changes or None, "prompt": call.prompt}
    return {name: value for name, value in details.items() if value is not None}


def _add_unreported(entries: list[Entry], histories: Sequence[History]) -> list[Entry]:
    """Add calls with no event, such as refused ones, each after the latest entry that its agent had seen."""
    places = {entry.agent if entry.tool == AGENT else entry.call_id: at for at, entry in enumerate(entries)}
    # `codex exec` gives its items ids of its own.
    renumbered: defaultdict[tuple[str, Any], deque[int]] = defaultdict(deque)
    for at, entry in enumerate(entries):
        if entry.call_id and entry.call_id.startswith("item_"):
            renumbered[_make_match_key(entry)].append(at)
    placed = list(enumerate(entries))
    for history in histories:
        outputs = history.outputs()
        at = places.get(history.thread_id, -1)
        for item in history.items:
            known = item["id"] if item["type"] == REPORTED else item.get("call_id")
            if known and known in places:
                at = max(at, places[known])
            elif item["type"] in CALLS:
                entry = _from_history(history, item, outputs.get(item["call_id"]))
                if renumbered[_make_match_key(entry)] and not _is_refusal(entry.observed):
                    at = max(at, renumbered[_make_match_key(entry)].popleft())
                elif _is_refusal(entry.observed) or item["name"] not in _REPORTED_OTHERWISE:
                    placed.append((at, entry))
    return [entry for _, entry in sorted(placed, key=lambda pair: pair[0])]


def _make_match_key(entry: Entry) -> tuple[str, Any]:
    return entry.tool, entry.request.get("command") if entry.tool == SHELL else None


def _is_refusal(output: str | None) -> bool:
    return bool(output) and not str(output).startswith(_CARRIED_OUT)


def _from_history(history: History, call: Json, output: str | None) -> Entry:
    name = call["name"]
    namespace = call.get("namespace")
    tool = _name_call(name, namespace or "")
    given: Any = call.get("arguments", call.get("input"))
    try:
        request = msgspec.json.decode(given, type=Json)
    except msgspec.DecodeError:
        request = {"input": given}
    if name == "exec_command" and "cmd" in request:
        request = {"command": request["cmd"]}
    elif name == "write_stdin" and request.get("chars"):
        tool = INPUT
        request = {"text": request["chars"]}
    exited = _EXIT_CODE.search(output or "")
    exit_code = int(exited[1]) if exited else None
    return Entry(
        agent=history.thread_id,
        tool=tool,
        request=request,
        outcome="unknown"
        if output is None
        else "failed"
        if exit_code or _is_refusal(output)
        else "succeeded",
        observed=output,
        exit_code=exit_code,
        fault=NOT_ALLOWED if namespace == REFUSED_NAMESPACE else None,
        call_id=call["call_id"],
    )


def _name_call(name: str, namespace: str) -> str:
    if namespace.startswith("mcp__"):
        return name if namespace == WORLD_NAMESPACE else f"{namespace.removeprefix('mcp__')}.{name}"
    return _BY_FUNCTION.get(name, f"codex.{name}")


def count_peak_agents(events: Sequence[Event]) -> int:
    running: set[str | None] = set()
    most = 0
    for event in events:
        if event.type == "agent.started":
            running.add(event.agent)
        elif event.type == "agent.ended":
            running.discard(event.agent)
        most = max(most, len(running))
    return most
