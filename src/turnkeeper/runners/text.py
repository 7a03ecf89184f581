"""A plain Responses call with no tools, to the provider in the user's Codex config."""

import ssl
from collections.abc import AsyncIterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from turnkeeper.api.errors import UNREADABLE, Problem, TurnkeeperError, problem
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import NewTurn, Usage, text_of
from turnkeeper.codex.launch import user_codex
from turnkeeper.codex.provider import build_headers, find_base_url, find_key
from turnkeeper.codex.user_config import UserCodex, table
from turnkeeper.journal.codex.faults import classify
from turnkeeper.journal.codex.frames import TurnError
from turnkeeper.journal.decisions import TurnAccepted
from turnkeeper.journal.state import Outcome
from turnkeeper.redaction import error_excerpt
from turnkeeper.runners.base import traits_of
from turnkeeper.runners.in_process import InProcessRunner, Result, TurnStopped
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.runtime.digest import build_digest
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings

if TYPE_CHECKING:
    from httpx2 import ServerSentEvent

MAX_STREAM_CHARACTERS = 32 << 20

_INSTRUCTIONS = (
    "The coding agent that usually answers in this session is unavailable, and you stand in for it. "
    "You have no tools: you cannot read or change files, run commands or call services. Never say that "
    "you did. If the request needs any of that, say so. All that you know of the session is this digest."
)


@dataclass
class Answer:
    """Filled in as the stream comes, so that a turn that is cut short keeps what was said."""

    pieces: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, (*self.messages, "".join(self.pieces))))


def blockers(options: Options) -> list[Problem]:
    found = []
    if not options.text_fallback:
        hint = "Set `text_fallback` on the session (`--text-fallback`)."
        found.append(problem("runner_unavailable", "The session has not opted in to `text`.", hint=hint))
    try:
        user = user_codex(options)
    except TurnkeeperError as error:
        return [*found, error.problem]
    if find_key(user) is None:
        variable = user.provider.get("env_key", "OPENAI_API_KEY")
        found.append(
            problem("not_logged_in", f"`text` needs a key in {variable}.", hint=f"Export {variable}.")
        )
    needs = {"model": options.model or user.config.get("model"), "provider's `base_url`": find_base_url(user)}
    hint = "Set it in Codex's config.toml."
    return found + [
        problem("runner_unavailable", f"`text` does not guess the {name}.", hint=hint)
        for name, value in needs.items()
        if not value
    ]


def require_ready(options: Options) -> None:
    if found := blockers(options):
        raise TurnkeeperError(found[0])


def _proxy(user: UserCodex, url: str) -> str | None:
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    parts, shell = urlsplit(url), {name.lower(): value for name, value in user.shell.items()}
    direct = {"no": f"{shell.get('no_proxy', '')},localhost,127.0.0.1,::1"}
    if shell.get("no_proxy") == "*" or proxy_bypass_environment(parts.hostname or "", direct):
        return None
    return shell.get(f"{parts.scheme}_proxy") or shell.get("all_proxy") or None


async def ask(options: Options, digest: str, prompt: str, answer: Answer, idle_timeout: float) -> None:
    import httpx2

    require_ready(options)
    user = user_codex(options)
    url = f"{find_base_url(user)}/responses"
    headers = build_headers(user, find_key(user))
    body = {
        "model": options.model or user.config.get("model"),
        "instructions": "\n\n".join(filter(None, (options.instructions, _INSTRUCTIONS, digest))),
        "input": [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": prompt}]}],
        "stream": True,
        "store": False,
    }
    try:
        certificates = ssl.create_default_context(
            cafile=user.shell.get("CODEX_CA_CERTIFICATE") or user.shell.get("SSL_CERT_FILE")
        )
        async with (
            httpx2.AsyncClient(
                verify=certificates, proxy=_proxy(user, url), trust_env=False, timeout=idle_timeout
            ) as client,
            client.stream(
                "POST", url, json=body, headers=headers, params=table(user.provider, "query_params")
            ) as response,
        ):
            if not response.is_success:
                said = await anext(response.aiter_text(), "")
                status = {"httpConnectionFailed": {"httpStatusCode": max(response.status_code, 400)}}
                raise TurnkeeperError(classify(TurnError(f"HTTP {response.status_code}: {said}", status)))
            await _read(httpx2.EventSource(response, MAX_STREAM_CHARACTERS), answer)
    except httpx2.ReadTimeout as error:
        detail = f"The provider sent nothing for {idle_timeout:g} seconds."
        raise TurnkeeperError.of("idle_timeout", detail) from error
    except (httpx2.ReadError, httpx2.RemoteProtocolError, httpx2.SSEError) as error:
        raise TurnkeeperError.of("provider_stream_failed", error_excerpt(repr(error))) from error
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        raise TurnkeeperError.of("provider_unreachable", error_excerpt(repr(error))) from error


class _Part(msgspec.Struct):
    text: str = ""
    refusal: str = ""


class _Item(msgspec.Struct):
    type: str = ""
    content: list[_Part] | None = None


class _StreamEvent(msgspec.Struct):
    type: str = ""
    delta: Any = None
    item: _Item | None = None
    response: dict[str, Any] = {}


async def _read(events: AsyncIterable["ServerSentEvent"], answer: Answer) -> None:
    size = 0
    async for sent in events:
        if (size := size + len(sent.data)) > MAX_STREAM_CHARACTERS:
            raise TurnkeeperError.of("provider_stream_failed", "The answer is too long.")
        try:
            event = msgspec.json.decode(sent.data, type=_StreamEvent)
        except UNREADABLE:
            continue
        if event.type == "response.output_text.delta":
            answer.pieces.append(str(event.delta))
        elif event.type == "response.output_item.done" and event.item and event.item.type == "message":
            answer.messages.append("".join(part.text or part.refusal for part in event.item.content or ()))
            answer.pieces.clear()
        elif event.type in ("response.failed", "response.incomplete", "error"):
            said = event.response.get("error") or event.response.get("incomplete_details") or sent.data
            raise TurnkeeperError.of("provider_error", error_excerpt(f"{event.type}: {said}"))
        elif event.type == "response.completed":
            answer.usage = _usage(table(event.response, "usage"))
            if not answer.text:
                raise TurnkeeperError.of("provider_error", "The model's answer has no text.")
            return
    raise TurnkeeperError.of("provider_stream_failed", "The stream ended before the answer was complete.")


def _usage(counts: dict[str, Any]) -> Usage:
    details = {
        "cached_input_tokens": table(counts, "input_tokens_details").get("cached_tokens"),
        "reasoning_output_tokens": table(counts, "output_tokens_details").get("reasoning_tokens"),
    }
    return msgspec.convert({name: n for name, n in (counts | details).items() if isinstance(n, int)}, Usage)


class TextRunner(InProcessRunner):
    """Stands in for a Codex that is unavailable. The model knows only a digest of the session."""

    traits = traits_of("text")

    def __init__(self, writer: SessionWriter, settings: Settings, budget: TokenBudget) -> None:
        super().__init__(writer, settings)
        self._budget = budget

    async def _answer(self, accepted: TurnAccepted, result: Result) -> None:
        answer = Answer()
        try:
            result.text = await self._run_within_limits(accepted.request, self._ask(accepted.request, answer))
        finally:
            result.text = result.text or self._drop_torn_secret(answer.text)
            result.usage = None if answer.usage == Usage() else answer.usage

    async def _ask(self, request: NewTurn, answer: Answer) -> str:
        options = self._writer.options
        if exceeded := await self._budget.check():
            raise TurnStopped(Outcome("timed_out", exceeded))
        digest = await build_digest(self._writer.events(), options)
        idle_timeout = request.idle_timeout or self._settings.idle_timeout
        await ask(options, digest, text_of(request.input), answer, idle_timeout)
        return answer.text
