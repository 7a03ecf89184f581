"""What a scripted model can answer. Each step is one response of the Responses API."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Claude Code's, and that of Gemini CLI and Qwen Code.
SHELL_TOOLS = ("Bash", "run_shell_command")
_WRITE_TOOLS = ("Write", "write_file")


@dataclass(frozen=True)
class ModelRequest:
    """One call that an agent made to the model."""

    body: Json
    headers: dict[str, str]

    @property
    def text(self) -> str:
        """The whole request as one string, for asking whether the model was told something."""
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def prompt(self) -> str:
        """The latest user message, or the task of a sub-agent."""
        for item in reversed(self.body["input"]):
            if item.get("role") == "user":
                return "".join(part.get("text", "") for part in item["content"])
            if item.get("type") == "agent_message" and (task := item["content"][-1].get("encrypted_content")):
                return str(task)
        return ""

    @property
    def tools(self) -> set[str]:
        """The names of the tools that the model can call directly."""
        listed = [tool for part in (self.body, *self.body["input"]) for tool in part.get("tools") or ()]
        return {tool.get("name", tool["type"]) for entry in listed for tool in entry.get("tools", [entry])}

    @property
    def code_mode(self) -> bool:
        """Whether the model calls most tools from JavaScript."""
        return "exec" in self.tools

    @property
    def tool_outputs(self) -> list[str]:
        outputs = (item.get("output") for item in self.body["input"] if "call_id" in item)
        return [
            output if isinstance(output, str) else "".join(part.get("text", "") for part in output)
            for output in outputs
            if output is not None
        ]


Step = Callable[[ModelRequest], Iterable[Json]]


class HttpFault(Exception):
    """Raised by a step to answer with an error status instead of a stream."""

    def __init__(self, status: int, error: Json) -> None:
        self.status = status
        self.error = error


class Gate:
    """Holds a response at one point until the test opens it."""

    def __init__(self) -> None:
        self._reached = threading.Event()
        self._open = threading.Event()

    def wait_until_reached(self, timeout: float = 60) -> None:
        if not self._reached.wait(timeout):
            raise TimeoutError("the model never reached the gate")

    def open(self) -> None:
        self._open.set()

    def hold(self) -> None:
        self._reached.set()
        self._open.wait()


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def completed(input_tokens: int = 100, output_tokens: int = 10) -> Json:
    usage = {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
    }
    return {"type": "response.completed", "response": {"id": _new_id("resp"), "usage": usage}}


def _message(pieces: Iterable[str | Gate], delay: float = 0, phase: str | None = None) -> Iterator[Json]:
    item: Json = {"type": "message", "role": "assistant", "id": _new_id("msg"), "content": []}
    if phase:
        item["phase"] = phase
    yield {"type": "response.output_item.added", "item": item}
    said = []
    for piece in pieces:
        if isinstance(piece, Gate):
            piece.hold()
            continue
        said.append(piece)
        yield {"type": "response.output_text.delta", "delta": piece}
        if delay:
            time.sleep(delay)
    content = [{"type": "output_text", "text": "".join(said)}]
    yield {"type": "response.output_item.done", "item": {**item, "content": content}}


def say(
    *pieces: str | Gate,
    delay: float = 0,
    input_tokens: int = 100,
    output_tokens: int = 10,
    phase: str | None = None,
) -> Step:
    """Answer with a message, streamed as one delta for each piece, `delay` seconds apart.

    A `Gate` among the pieces holds the stream until the test calls its `open`.
    """

    def step(_: ModelRequest) -> Iterator[Json]:
        yield from _message(pieces, delay, phase)
        yield completed(input_tokens, output_tokens)

    return step


def items(*output: Json) -> Step:
    """Answer with these output items, as they are."""
    return lambda _: [*({"type": "response.output_item.done", "item": item} for item in output), completed()]


def together(*steps: Step) -> Step:
    """Put several steps in one response, such as a message and then a tool call."""

    def step(request: ModelRequest) -> Iterator[Json]:
        for part in steps:
            yield from (event for event in part(request) if event["type"] != "response.completed")
        yield completed()

    return step


def _tool_call(item: Json) -> Step:
    return lambda request: items({**item, "call_id": _new_id("call")})(request)


def call(name: str, arguments: Json, namespace: str | None = None) -> Step:
    """Call any tool by its name."""
    item = {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
    return _tool_call(item if namespace is None else {**item, "namespace": namespace})


def shell(command: str, **options: Any) -> Step:
    """Run a command. Options are those of the agent's tool, such as `tty=True` for Codex."""
    for_codex = call("exec_command", {"cmd": command, **options})
    return _choose_tool(SHELL_TOOLS, {"command": command, **options}, for_codex)


def write_file(path: str | Path, text: str) -> Step:
    """Create a file with the agent's own tool. Codex ends it with a newline; Qwen Code needs a full path."""
    added = "".join(f"+{line}\n" for line in text.splitlines())
    for_codex = patch(f"*** Add File: {path}\n{added}")
    return _choose_tool(_WRITE_TOOLS, {"file_path": str(path), "content": text}, for_codex)


def _choose_tool(names: tuple[str, ...], arguments: Json, otherwise: Step) -> Step:
    def step(request: ModelRequest) -> Iterable[Json]:
        name = next((name for name in names if name in request.tools), None)
        return (call(name, arguments) if name else otherwise)(request)

    return step


def patch(body: str) -> Step:
    """Apply a patch in Codex's own format, given without its first and last lines."""
    text = f"*** Begin Patch\n{body.strip()}\n*** End Patch\n"
    return _tool_call({"type": "custom_tool_call", "name": "apply_patch", "input": text})


def mcp(server: str, tool: str, **arguments: Any) -> Step:
    """Call a tool of an MCP server."""
    for_codex = call(tool, arguments, namespace=f"mcp__{server}")
    return _choose_tool((f"mcp__{server}__{tool}", f"mcp_{server}_{tool}"), arguments, for_codex)


def code(javascript: str) -> Step:
    """Run JavaScript in code mode, which most Codex models use: `await tools.exec_command({cmd: "ls"})`."""
    return _tool_call({"type": "custom_tool_call", "name": "exec", "input": javascript})


def spawn_agent(message: str) -> Step:
    """Start a sub-agent, with whichever version of the tool the model has."""
    first = call("spawn_agent", {"message": message}, namespace="multi_agent_v1")
    task = {"message": message, "task_name": _new_id("task"), "fork_turns": "none"}
    second = call("spawn_agent", task, namespace="collaboration")
    return lambda request: (second if "followup_task" in request.tools else first)(request)


def ask(question: str, *options: str) -> Step:
    """Ask the user a question and work on, as the default model does."""
    asked = {"title": question, "options": list(options) or None}
    return call("request_user_input_async", {"questions": [asked]})


def http_error(status: int, message: str = "scripted fault", **fields: Any) -> Step:
    """Answer with an error status."""

    def step(_: ModelRequest) -> Iterable[Json]:
        raise HttpFault(status, {"message": message, **fields})

    return step


def failed(error_code: str, message: str = "scripted fault") -> Step:
    """End the stream in `response.failed`, as for `context_length_exceeded`."""
    return lambda _: [
        {"type": "response.failed", "response": {"error": {"code": error_code, "message": message}}}
    ]


def cut(*pieces: str | Gate) -> Step:
    """Begin a message, and close the connection before it is complete."""
    return lambda _: (event for event in _message(pieces) if event["type"] != "response.output_item.done")


def stall(*pieces: str) -> Step:
    """Begin a message, and then stay silent for good."""
    return say(*pieces, Gate())
