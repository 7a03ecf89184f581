"""What the gateway knows of each model API: its calls, its web tools and how it reports tokens."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from turnkeeper.api.agents import ApiName
from turnkeeper.api.sessions import Usage

Json = dict[str, Any]

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key")


class ModelApi(ABC):
    # The paths that generate, and those that only count a request's tokens. The key goes to no other.
    generates: re.Pattern[str]
    counts: re.Pattern[str] | None = None
    # The request's headers that the provider gets.
    headers: tuple[str, ...] = ()
    # Whether an answer that broke off is closed as if it were whole. Otherwise its connection is cut:
    # after a clean close, Claude Code takes the half for the reply, and Qwen Code joins the next try to it.
    closes_broken_answer = False

    def prepare(self, path: str, body: Json) -> str:
        """Make a request report its tokens in the form that we read. Returns the query to send."""
        return ""

    @abstractmethod
    def list_web_uses(self, body: Json) -> Iterator[str]:
        """Name each part of a request that would have the provider reach another host."""

    @abstractmethod
    def read_usage(self, event: Json, earlier: Usage) -> Usage:
        """Return a call's tokens so far, given one more event or its whole answer."""

    @abstractmethod
    def is_final(self, event: Json) -> bool:
        """Tell whether an event has the call's final count."""

    def is_ending(self, event: Json) -> bool:
        """Tell whether an event shows that the answer is whole. Some providers never give a count."""
        return self.is_final(event)

    def build_error(self, status: int, message: str) -> Json:
        # The fields that each of the three SDKs looks for.
        error = {"type": "invalid_request_error", "code": status, "message": message}
        return {"type": "error", "error": error}


class Anthropic(ModelApi):
    generates = re.compile(r"/v1/messages")
    counts = re.compile(r"/v1/messages/count_tokens")
    headers = ("anthropic-version", "anthropic-beta", "x-app")
    # The agent runs these itself, or they only search the request's other tools.
    _LOCAL_TOOLS = re.compile(r"custom|(bash|text_editor|computer|memory|tool_search_tool)_\w+")

    def list_web_uses(self, body: Json) -> Iterator[str]:
        for tool in _list_objects(body.get("tools")):
            if not self._LOCAL_TOOLS.fullmatch(kind := str(tool.get("type") or "custom")):
                yield kind
        yield from (name for name in ("mcp_servers", "container") if body.get(name))
        for block in _walk([body.get("system"), body.get("messages")], skip=("input",)):
            if _get_object(block, "source").get("type") == "url":
                yield "a file given by URL"

    def read_usage(self, event: Json, earlier: Usage) -> Usage:
        usage = _get_object(event, "usage") or _get_object(_get_object(event, "message"), "usage")
        cached = _add_up(usage, "cache_read_input_tokens")
        # A later event may repeat only some of the counts.
        return _build_usage(
            max(_add_up(usage, "input_tokens", "cache_creation_input_tokens") + cached, earlier.input_tokens),
            max(_add_up(usage, "output_tokens"), earlier.output_tokens),
            cached=max(cached, earlier.cached_input_tokens),
        )

    def is_final(self, event: Json) -> bool:
        return "usage" in event


class Gemini(ModelApi):
    generates = re.compile(r"/v1(beta|alpha)?/models/[\w.-]+:(generateContent|streamGenerateContent)")
    counts = re.compile(r"/v1(beta|alpha)?/models/[\w.-]+:countTokens")
    headers = ("x-goog-api-client",)
    # Gemini CLI then sees that the ending is missing, and tries again. After a cut it gives up.
    closes_broken_answer = True
    # The API takes each name in both spellings.
    _CALLERS_OWN = ("functionDeclarations", "function_declarations")
    _FREE_FORM = (*_CALLERS_OWN, "args", "response", "generationConfig", "generation_config")

    def prepare(self, path: str, body: Json) -> str:
        return "alt=sse" if path.endswith(":streamGenerateContent") else ""

    def list_web_uses(self, body: Json) -> Iterator[str]:
        for part in _walk(body, skip=self._FREE_FORM):
            for tool in _list_objects(part.get("tools")):
                yield from (name for name in tool if name not in self._CALLERS_OWN)
            if part.keys() & {"fileData", "file_data"}:
                yield "a file given by URL"
            # It can hold tools.
            yield from part.keys() & {"cachedContent", "cached_content"}

    def read_usage(self, event: Json, earlier: Usage) -> Usage:
        if not (usage := _get_object(event, "usageMetadata")):
            return earlier
        return _build_usage(
            _add_up(usage, "promptTokenCount", "toolUsePromptTokenCount"),
            _add_up(usage, "candidatesTokenCount", "thoughtsTokenCount"),
            cached=_add_up(usage, "cachedContentTokenCount"),
            reasoning=_add_up(usage, "thoughtsTokenCount"),
        )

    def is_final(self, event: Json) -> bool:
        return self.is_ending(event) and "usageMetadata" in event

    def is_ending(self, event: Json) -> bool:
        candidates = _list_objects(event.get("candidates"))
        return "promptFeedback" in event or any("finishReason" in candidate for candidate in candidates)


class ChatCompletions(ModelApi):
    # An OpenAI base URL has the `/v1` in it.
    generates = re.compile(r"/chat/completions")
    # OpenAI's, and those of the compatible providers Alibaba, OpenRouter and xAI.
    _SEARCH_FIELDS = ("web_search_options", "enable_search", "plugins", "search_parameters")
    _SEARCH_MODEL = re.compile(r"-search\b|:online\b")

    def prepare(self, path: str, body: Json) -> str:
        if body.get("stream"):
            body["stream_options"] = {**_get_object(body, "stream_options"), "include_usage": True}
        return ""

    def list_web_uses(self, body: Json) -> Iterator[str]:
        kinds = (str(tool.get("type")) for tool in _list_objects(body.get("tools")))
        yield from (kind for kind in kinds if kind not in ("function", "custom"))
        yield from (name for name in self._SEARCH_FIELDS if body.get(name) not in (None, False))
        if self._SEARCH_MODEL.search(str(body.get("model"))):
            yield "a model that searches"
        for part in _walk(body.get("messages")):
            urls = (value for name, value in part.items() if name == "url" or name.endswith("_url"))
            if any(isinstance(url, str) and not url.startswith("data:") for url in urls):
                yield "a file given by URL"

    def read_usage(self, event: Json, earlier: Usage) -> Usage:
        if not (usage := _get_object(event, "usage")):
            return earlier
        return _build_usage(
            _add_up(usage, "prompt_tokens"),
            _add_up(usage, "completion_tokens"),
            cached=_add_up(_get_object(usage, "prompt_tokens_details"), "cached_tokens"),
            reasoning=_add_up(_get_object(usage, "completion_tokens_details"), "reasoning_tokens"),
        )

    def is_final(self, event: Json) -> bool:
        return bool(event.get("usage"))

    def is_ending(self, event: Json) -> bool:
        choices = _list_objects(event.get("choices"))
        # Some providers give the count so far with every piece.
        return any(choice.get("finish_reason") for choice in choices) if choices else self.is_final(event)


APIS: dict[ApiName, ModelApi] = {"anthropic": Anthropic(), "gemini": Gemini(), "openai": ChatCompletions()}


def _build_usage(input_tokens: int, output_tokens: int, *, cached: int = 0, reasoning: int = 0) -> Usage:
    return Usage(input_tokens, cached, output_tokens, reasoning, input_tokens + output_tokens)


def _add_up(counts: Json, *names: str) -> int:
    return sum(count for name in names if isinstance(count := counts.get(name), int))


def _get_object(parent: Json, name: str) -> Json:
    return value if isinstance(value := parent.get(name), dict) else {}


def _list_objects(value: object) -> list[Json]:
    """List the objects in an array. Gemini also takes a single one in its place."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _walk(value: object, skip: tuple[str, ...] = ()) -> Iterator[Json]:
    """Yield every object in a value, except beneath the names in `skip`."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, dict):
            yield item
            waiting += (child for name, child in item.items() if name not in skip)
