"""Plays a scenario's script in place of a model, in whichever form of tool call Codex offers."""

import asyncio
import json
import re
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnkeeper.evals.model.proxy import is_from_sub_agent
from turnkeeper.evals.model.toolbox import WORLD_NAMESPACE, Json, list_offered_tools
from turnkeeper.evals.scenario import Script, Step
from turnkeeper.testing import steps
from turnkeeper.testing.steps import ModelRequest

# What Codex names anew in every run, by the placeholder that stands for it in a script.
_HANDLES = {
    "terminal": re.compile(r'(?:session ID |"session_id": ?)(\d+)'),
    "agent": re.compile(r'"agent_id": ?"([\w-]+)"'),
}


def find_handles(outputs: Iterable[str]) -> dict[str, str]:
    """Return `terminal1`, `agent1` and so on, in the order in which an agent's tools returned them."""
    text = "\n".join(outputs)
    return {
        f"{kind}{number}": value
        for kind, pattern in _HANDLES.items()
        for number, value in enumerate(dict.fromkeys(pattern.findall(text)), 1)
    }


def fill(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\{\{(\w+)\}\}", lambda match: values.get(match[1], match[0]), text)


def is_code_mode(request: ModelRequest) -> bool:
    return "exec" in list_offered_tools(request.body)


@dataclass
class _Part:
    """One agent's share of the script."""

    steps: deque[Step]
    last: Step | None = None
    # The calls of the last step. Codex drops a response that new input cuts short.
    calls: set[str] = field(default_factory=set)
    spawned: int = 0


class Player:
    """A stand-in model that plays a scenario's script."""

    def __init__(self, script: Script, workspace: Path) -> None:
        self._script = script
        self._workspace = workspace
        self._parts: dict[str | None, _Part] = {None: _Part(deque(script.steps))}
        self._unclaimed = dict(script.agents)
        self._reached: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._terminal = 0

    async def __call__(self, request: ModelRequest) -> AsyncGenerator[Json]:
        yield {"type": "response.created", "response": {"id": "scripted"}}
        part = self._part(request)
        if '"request_kind":"compaction"' in request.headers.get("x-codex-turn-metadata", ""):
            part.calls.clear()
            events = list(steps.say("The work so far went as scripted.")(request))
        else:
            events = await self._play(part, request)
        for event in events:
            yield event

    def _part(self, request: ModelRequest) -> _Part:
        thread = request.headers.get("thread-id") if is_from_sub_agent(request) else None
        if thread not in self._parts:
            message = request.body["input"][-1].get("content") or []
            task = "".join(piece.get("text") or piece.get("encrypted_content", "") for piece in message)
            values = {"workspace": str(self._workspace)}
            fitting = [key for key in self._unclaimed if fill(key, values) in task]
            self._parts[thread] = _Part(deque(self._unclaimed.pop(max(fitting, key=len)) if fitting else ()))
        return self._parts[thread]

    async def _play(self, part: _Part, request: ModelRequest) -> list[Json]:
        known = find_handles(request.tool_outputs)
        if terminals := [value for name, value in known.items() if name.startswith("terminal")]:
            self._terminal = int(terminals[-1])
        step = self._next(part, request)
        if step.label:
            self._reached[step.label].set()
        if step.after:
            await self._reached[step.after].wait()
        if step.stall:
            await asyncio.Event().wait()
        events = list(self._answer(step, part, request, known)(request))
        if part.steps:
            part.steps.popleft()
        part.last = step
        part.calls = {event["item"]["call_id"] for event in events if "call_id" in event.get("item", ())}
        return events

    def _next(self, part: _Part, request: ModelRequest) -> Step:
        taken = {item.get("call_id") for item in request.body["input"]}
        if part.last and (not part.calls <= taken or (part.last.wait and not _has_ended(part.last, request))):
            part.steps.appendleft(part.last)
            part.last = None
        while part.steps and part.steps[0].wait and _has_ended(part.steps[0], request):
            part.steps.popleft()
        if part.steps:
            return part.steps[0]
        # Codex asks once more when a sub-agent's message arrives during the final answer.
        return part.last if part.last and not part.calls else Step(say="The script has no more steps.")

    def _answer(self, step: Step, part: _Part, request: ModelRequest, known: dict[str, str]) -> steps.Step:
        values = {**known, "workspace": str(self._workspace)}
        if step.claim:
            return steps.say(json.dumps({"status": step.claim, "answer": step.answer}))
        if step.items is not None:
            return steps.items(*json.loads(fill(step.items, values)))
        if step.call:
            return _call(request, step.call, step.arguments, WORLD_NAMESPACE)
        if step.shell is not None:
            arguments = json.loads(fill(json.dumps({"cmd": step.shell, **step.arguments}), values))
            return _call(request, "exec_command", {"yield_time_ms": 30_000, **arguments})
        if step.type is not None:
            typed = {"session_id": self._terminal, "chars": step.type, "yield_time_ms": 30_000}
            return _call(request, "write_stdin", {**typed, **step.arguments})
        if step.patch is not None:
            return _patch(request, step.patch)
        if step.spawn or step.wait or step.cancel:
            part.spawned += step.spawn is not None and step is not part.last
            return _direct_agent(step, part.spawned, request, known)
        return steps.say(fill(step.say or "", values))


def _call(request: ModelRequest, name: str, arguments: Json, namespace: str | None = None) -> steps.Step:
    if is_code_mode(request):
        return _code(f"{namespace}__{name}" if namespace else name, arguments)
    return steps.call(name, arguments, namespace)


def _patch(request: ModelRequest, body: str) -> steps.Step:
    if is_code_mode(request):
        return _code("apply_patch", f"*** Begin Patch\n{body.strip()}\n*** End Patch\n")
    return steps.patch(body)


def _code(tool: str, argument: Any) -> steps.Step:
    return steps.code(
        f'// @exec: {{"yield_time_ms": 120000}}\ntext(await tools.{tool}({json.dumps(argument)}))'
    )


def _names_agents(request: ModelRequest) -> bool:
    """Return whether the model names its sub-agents.

    Newer models give their sub-agents names; older ones are handed ids.
    """
    return "collaboration.spawn_agent" in list_offered_tools(request.body)


def _direct_agent(step: Step, spawned: int, request: ModelRequest, known: dict[str, str]) -> steps.Step:
    if _names_agents(request):
        if step.spawn:
            task = {"message": step.spawn, "task_name": f"agent{spawned}"}
            return steps.call("spawn_agent", task, "collaboration")
        if step.cancel:
            return steps.call("interrupt_agent", {"target": f"agent{step.cancel}"}, "collaboration")
        return steps.call("wait_agent", {}, "collaboration")
    if step.spawn:
        return steps.spawn_agent(step.spawn)
    if step.cancel:
        return steps.call("close_agent", {"target": known.get(f"agent{step.cancel}")}, "multi_agent_v1")
    return steps.call("wait_agent", {"targets": [known.get(f"agent{step.wait}")]}, "multi_agent_v1")


def _has_ended(wait: Step, request: ModelRequest) -> bool:
    name = f"agent{wait.wait}"
    if _names_agents(request):
        return any(item.get("author", "").endswith(f"/{name}") for item in request.body["input"])
    agent = find_handles(request.tool_outputs).get(name)
    return agent is None or any(f'"{agent}":' in output for output in request.tool_outputs)
