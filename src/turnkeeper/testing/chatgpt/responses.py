"""Turns a scripted step into what ChatGPT's models would answer."""

import json
import uuid
from collections.abc import Iterable, Iterator

from turnkeeper.testing.steps import Json, ModelRequest, Step

# In code mode `exec` waits this long for its script, so that one step stays one request.
_WAIT = '// @exec: {"yield_time_ms": 600000}'
# Prints a command's result in the words of the direct tool.
_PRINT = """text(result?.output === undefined ? result :
  (result.session_id ? `Process running with session ID ${result.session_id}`
    : `Process exited with code ${result.exit_code}`) + `\\nOutput:\\n${result.output}`);"""


def run_step(step: Step, request: ModelRequest) -> Iterator[Json]:
    """Start a step and return its events. An `HttpFault` is raised at once."""
    events = step(request)
    if any(item.get("type") == "compaction_trigger" for item in request.body["input"][-1:]):
        events = _as_compaction(events)
    elif request.code_mode:
        events = _in_code_mode(events, request.tools)
    return frame_response(events)


def frame_response(events: Iterable[Json]) -> Iterator[Json]:
    """Open the response, and give its first and last events one id."""
    identity = {"id": f"resp_{uuid.uuid4().hex}"}
    yield {"type": "response.created", "response": identity}
    for event in events:
        yield {**event, "response": event["response"] | identity} if "response" in event else event


def _as_compaction(events: Iterable[Json]) -> Iterator[Json]:
    """Send the step's message as the summary, which a real backend would encrypt."""
    summary = ""
    for event in events:
        summary += event.get("delta", "")
        if event["type"] == "response.completed":
            item = {"type": "compaction", "encrypted_content": summary}
            yield {"type": "response.output_item.done", "item": item}
        if "response" in event:
            yield event


def _in_code_mode(events: Iterable[Json], direct_tools: set[str]) -> Iterator[Json]:
    """Rewrite each call of a tool that the model reaches only from JavaScript."""
    for event in events:
        item = event.get("item", {})
        if item.get("type") in ("function_call", "custom_tool_call") and item["name"] not in direct_tools:
            name = "__".join(filter(None, (item.get("namespace"), item["name"])))
            argument = item.get("arguments") or json.dumps(item["input"])
            script = f"{_WAIT}\nconst result = await tools.{name}({argument});\n{_PRINT}"
            call = {"type": "custom_tool_call", "name": "exec", "call_id": item["call_id"], "input": script}
            yield {**event, "item": call}
        else:
            yield event
