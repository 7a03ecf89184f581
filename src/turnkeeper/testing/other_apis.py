"""Anthropic's, Gemini's and the Chat Completions APIs, answered from the same steps as the Responses API."""

import json
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

from turnkeeper.testing.steps import SHELL_TOOLS, Json, ModelRequest, say

# Without a title, Claude Code asks for one again at every turn.
SIDE_ANSWER = say('{"title": "Scripted"}', input_tokens=0, output_tokens=0)

_ANTHROPIC_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}
_GEMINI_ERRORS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
}


@dataclass(frozen=True)
class OtherRequest(ModelRequest, ABC):
    """A call in one of these APIs. It knows how to put a step's events in that API's form."""

    path: str

    @property
    def is_side_request(self) -> bool:
        """Whether the agent asks for its own ends, such as a title, and not for a step of the turn."""
        return not any(tool in SHELL_TOOLS or tool.startswith("mcp_") for tool in self.tools)

    @property
    def only_counts(self) -> bool:
        return self.path.endswith(("/count_tokens", ":countTokens"))

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def prompt(self) -> str:
        # Agents add notes of their own to the user's messages, and send tools' results as the user.
        said = (
            "".join(text for text in texts if not text.lstrip().startswith("<system-reminder>"))
            for texts in reversed(self._list_user_texts())
        )
        return next(filter(None, said), "")

    def for_model(self, model: str) -> Self:
        return replace(self, body={**self.body, "model": model})

    def keep_tools(self, is_kept: Callable[[str], bool]) -> None:
        tools = self.body["tools"]
        self.body["tools"] = [tool for tool in tools if is_kept(tool.get("function", tool).get("name", ""))]

    def encode_event(self, event: Json) -> bytes:
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    @abstractmethod
    def _list_user_texts(self) -> list[list[str]]: ...

    @abstractmethod
    def translate(self, events: Iterable[Json]) -> Iterator[Json]:
        """Translate a step's events for a stream."""

    @abstractmethod
    def gather(self, translated: list[Json]) -> Json:
        """Join a stream's events into one answer."""

    def translate_error(self, status: int, error: Json) -> Json:
        return {"error": error}


def _list_blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _list_texts(content: str | list[Json] | None) -> list[str]:
    return [block["text"] for block in _list_blocks(content) if "text" in block]


def _read_call(event: Json) -> Json | None:
    item: Json = event.get("item", {})
    if item.get("type") == "custom_tool_call":
        raise ValueError(f"Only Codex has the tool {item['name']}.")
    return item if item.get("type") == "function_call" else None


class AnthropicRequest(OtherRequest):
    @property
    def tools(self) -> set[str]:
        return {tool["name"] for tool in self.body.get("tools", ())}

    @property
    def tool_outputs(self) -> list[str]:
        blocks = (block for message in self.body["messages"] for block in _list_blocks(message["content"]))
        return ["".join(_list_texts(block.get("content"))) for block in blocks if "tool_use_id" in block]

    def _list_user_texts(self) -> list[list[str]]:
        return [_list_texts(item["content"]) for item in self.body["messages"] if item["role"] == "user"]

    def translate(self, events: Iterable[Json]) -> Iterator[Json]:
        message = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "content": [],
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        yield {"type": "message_start", "message": message}
        index = -1
        stop_reason = "end_turn"

        def start(**block: object) -> Json:
            nonlocal index
            index += 1
            return {"type": "content_block_start", "index": index, "content_block": block}

        def add(**delta: object) -> Json:
            return {"type": "content_block_delta", "index": index, "delta": delta}

        for event in events:
            match event["type"]:
                case "response.output_item.added":
                    yield start(type="text", text="")
                case "response.output_text.delta":
                    yield add(type="text_delta", text=event["delta"])
                case "response.output_item.done":
                    if call := _read_call(event):
                        stop_reason = "tool_use"
                        yield start(type="tool_use", id=call["call_id"], name=call["name"], input={})
                        yield add(type="input_json_delta", partial_json=call["arguments"])
                    yield {"type": "content_block_stop", "index": index}
                case "response.completed":
                    usage = {name: event["response"]["usage"][name] for name in message["usage"]}
                    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
                    yield {"type": "message_stop"}
                case "response.failed":
                    yield self.translate_error(400, event["response"]["error"])

    def gather(self, translated: list[Json]) -> Json:
        message: Json = translated[0]["message"]
        for event in translated:
            delta = event.get("delta", {})
            if "content_block" in event:
                message["content"].append(event["content_block"])
            elif "text" in delta:
                message["content"][-1]["text"] += delta["text"]
            elif "partial_json" in delta:
                message["content"][-1]["input"] = json.loads(delta["partial_json"])
            elif "usage" in event:
                message |= {**delta, "usage": event["usage"]}
        return message

    def translate_error(self, status: int, error: Json) -> Json:
        kind = _ANTHROPIC_ERRORS.get(status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, **error}}


class GeminiRequest(OtherRequest):
    @property
    def streams(self) -> bool:
        return ":streamGenerateContent" in self.path

    def for_model(self, model: str) -> Self:
        return replace(self, path=re.sub(r"(?<=/models/)[^:]+", lambda _: model, self.path))

    def keep_tools(self, is_kept: Callable[[str], bool]) -> None:
        declared = (tool for group in self.body["tools"] for tool in group.get("functionDeclarations", ()))
        self.body["tools"] = [{"functionDeclarations": [tool for tool in declared if is_kept(tool["name"])]}]

    @property
    def tools(self) -> set[str]:
        groups = self.body.get("tools", ())
        return {tool["name"] for group in groups for tool in group.get("functionDeclarations", ())}

    @property
    def tool_outputs(self) -> list[str]:
        parts = (part for content in self.body["contents"] for part in content["parts"])
        results = (part["functionResponse"]["response"] for part in parts if "functionResponse" in part)
        return ["".join(map(str, result.values())) for result in results]

    def _list_user_texts(self) -> list[list[str]]:
        said = [_list_texts(item["parts"]) for item in self.body["contents"] if item["role"] == "user"]
        return [[text for text in texts if not text.startswith("<session_context>")] for texts in said]

    def translate(self, events: Iterable[Json]) -> Iterator[Json]:
        def build_chunk(part: Json, **candidate: str) -> Json:
            return {"candidates": [{"content": {"role": "model", "parts": [part]}, **candidate}]}

        for event in events:
            if event["type"] == "response.output_text.delta":
                yield build_chunk({"text": event["delta"]})
            elif call := _read_call(event):
                yield build_chunk(
                    {"functionCall": {"name": call["name"], "args": json.loads(call["arguments"])}}
                )
            elif event["type"] == "response.completed":
                usage = event["response"]["usage"]
                counts = {
                    "promptTokenCount": usage["input_tokens"],
                    "candidatesTokenCount": usage["output_tokens"],
                    "totalTokenCount": usage["total_tokens"],
                }
                yield {**build_chunk({"text": ""}, finishReason="STOP"), "usageMetadata": counts}
            elif event["type"] == "response.failed":
                yield self.translate_error(400, event["response"]["error"])

    def gather(self, translated: list[Json]) -> Json:
        contents = [candidate["content"] for chunk in translated for candidate in chunk.get("candidates", ())]
        if contents:
            contents[-1]["parts"] = [part for content in contents for part in content["parts"]]
        return translated[-1]

    def translate_error(self, status: int, error: Json) -> Json:
        return {"error": {"status": _GEMINI_ERRORS.get(status, "INVALID_ARGUMENT"), **error, "code": status}}


class ChatRequest(OtherRequest):
    @property
    def tools(self) -> set[str]:
        return {tool["function"]["name"] for tool in self.body.get("tools", ()) if "function" in tool}

    @property
    def tool_outputs(self) -> list[str]:
        return [
            "".join(_list_texts(item["content"])) for item in self.body["messages"] if item["role"] == "tool"
        ]

    def _list_user_texts(self) -> list[list[str]]:
        return [_list_texts(item["content"]) for item in self.body["messages"] if item["role"] == "user"]

    def translate(self, events: Iterable[Json]) -> Iterator[Json]:
        head = {
            "id": f"chat_{uuid.uuid4().hex}",
            "object": "chat.completion.chunk",
            "model": self.body["model"],
        }
        numbers = count()
        finish_reason = "stop"

        def build_chunk(delta: Json, reason: str | None = None) -> Json:
            choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": reason}
            return {**head, "choices": [choice]}

        for event in events:
            if event["type"] == "response.output_text.delta":
                yield build_chunk({"content": event["delta"]})
            elif call := _read_call(event):
                finish_reason = "tool_calls"
                function = {"name": call["name"], "arguments": call["arguments"]}
                entry = {
                    "index": next(numbers),
                    "id": call["call_id"],
                    "type": "function",
                    "function": function,
                }
                yield build_chunk({"tool_calls": [entry]})
            elif event["type"] == "response.completed":
                yield build_chunk({}, finish_reason)
                usage = event["response"]["usage"]
                counts = {
                    "prompt_tokens": usage["input_tokens"],
                    "completion_tokens": usage["output_tokens"],
                    "total_tokens": usage["total_tokens"],
                }
                if not self.streams or self.body.get("stream_options", {}).get("include_usage"):
                    yield {**head, "choices": [], "usage": counts}
            elif event["type"] == "response.failed":
                yield self.translate_error(400, event["response"]["error"])

    def gather(self, translated: list[Json]) -> Json:
        choices = [choice for chunk in translated for choice in chunk.get("choices", ())]
        message = {
            "role": "assistant",
            "content": "".join(choice["delta"].get("content", "") for choice in choices),
            "tool_calls": [call for choice in choices for call in choice["delta"].get("tool_calls", ())],
        }
        whole = [
            {"index": 0, "message": message, "finish_reason": last["finish_reason"]} for last in choices[-1:]
        ]
        return {**translated[-1], "object": "chat.completion", "choices": whole}


def read_other_request(path: str, body: Json, headers: dict[str, str]) -> OtherRequest | None:
    """Return the request in its API's terms, or None if it is for the Responses API."""
    if "/messages" in path:
        return AnthropicRequest(body, headers, path)
    if "/models/" in path:
        return GeminiRequest(body, headers, path)
    return ChatRequest(body, headers, path) if "/chat/completions" in path else None
