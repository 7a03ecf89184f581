"""Calls a forge's REST API: paging, rate limits, conditional requests and errors.

The token goes only to the API's own address, whatever a redirect or a `Link` header names.
"""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import httpx2
import msgspec

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.forges.base import LOOPBACK
from turnkeeper.formatting import escape_controls, format_size, shorten
from turnkeeper.redaction import Redactor

T = TypeVar("T")

TIMEOUT = 60
MAX_PAGES = 200
MAX_ANSWER_BYTES = 32 << 20
LOG_TAIL_BYTES = 16 << 10
# Large, because polls cycle through the same URLs: a cache that is too small never hits.
_MAX_CACHED_BYTES = 64 << 20
_ENTRY_BYTES = 1024
# How long to wait at a rate limit that names no time.
_PAUSE_SECONDS = 60
# The longest wait that a forge may ask for.
_MAX_PAUSE_SECONDS = 3600


@dataclass(frozen=True)
class _Answer:
    body: bytes
    etag: str | None
    next_url: str | None

    @property
    def size(self) -> int:
        return len(self.body) + _ENTRY_BYTES


@dataclass
class _Account:
    """What this process remembers of one token on one forge."""

    paused_until: float = 0
    answers: dict[str, _Answer] = field(default_factory=dict)
    cached_bytes: int = 0

    def remember(self, url: str, answer: _Answer) -> None:
        self.forget(url)
        if answer.etag:
            self.answers[url] = answer
            self.cached_bytes += answer.size
        while self.cached_bytes > _MAX_CACHED_BYTES:
            self.forget(next(iter(self.answers)))

    def forget(self, url: str) -> None:
        if answer := self.answers.pop(url, None):
            self.cached_bytes -= answer.size


@cache
def _find_account(url: str, token: str) -> _Account:
    return _Account()


@cache
def _load_certificates() -> ssl.SSLContext:
    return ssl.create_default_context()


class Api:
    """A `path` starts with a slash and follows `url`. An error's context has the HTTP `status`."""

    def __init__(self, url: str, token: str, headers: Mapping[str, str] | None = None) -> None:
        self._url = url
        self._host = httpx2.URL(url).netloc.decode()
        self._token = token
        self._headers = {"Accept": "application/json", **(headers or {}), "Authorization": f"Bearer {token}"}
        self._account = _find_account(url, token)

    async def get(self, path: str, type: type[T], /, **query: str | int) -> T:
        return self._decode(await self._call("GET", path, query), path, type)

    async def post(self, path: str, type: type[T], body: Mapping[str, Any]) -> T:
        return self._decode(await self._call("POST", path, {}, body), path, type)

    async def patch(self, path: str, type: type[T], body: Mapping[str, Any]) -> T:
        return self._decode(await self._call("PATCH", path, {}, body), path, type)

    async def iterate_pages(self, path: str, type: type[T], /, **query: str | int) -> AsyncIterator[T]:
        """Yield each page, as the `Link` header leads. Only the link's query is used."""
        for _ in range(MAX_PAGES):
            answer = await self._call("GET", path, query)
            page = self._decode(answer, path, type)
            is_full = isinstance(page, list) and str(len(page)) == str(query.get("per_page"))
            if is_full and answer.next_url is None:
                # A full last page keeps its ETag when a page is added, and a 304 may lack the link.
                self._account.forget(str(httpx2.URL(self._url + path, params=query)))
            yield page
            if answer.next_url is None:
                return
            query = dict(httpx2.URL(answer.next_url).params)
        raise TurnkeeperError.of("forge_refused", f"{self._host} has over {MAX_PAGES} pages of {path}.")

    async def list_all(self, path: str, type: type[list[T]], /, **query: str | int) -> list[T]:
        return [item async for page in self.iterate_pages(path, type, **query) for item in page]

    async def read_tail(self, path: str) -> str:
        """Return the last lines of a log. It follows one redirect, to where logs are kept, with no token."""
        async with self._send("GET", httpx2.URL(self._url + path), self._headers) as response:
            if response.next_request is None:
                return await self._read_last_lines(response, path)
            elsewhere = response.next_request.url
        async with self._send("GET", elsewhere, {}) as response:
            return await self._read_last_lines(response, path)

    async def _read_last_lines(self, response: httpx2.Response, path: str) -> str:
        await self._require_success(response, f"GET {path}")
        tail = b""
        async for chunk in response.aiter_bytes():
            tail = (tail + chunk)[-LOG_TAIL_BYTES:]
        # Half a line could hold half a secret, which no redactor would know.
        whole_lines = tail.partition(b"\n")[2] if len(tail) == LOG_TAIL_BYTES else tail
        return whole_lines.decode(errors="replace")

    async def _call(
        self, method: str, path: str, query: Mapping[str, str | int], body: Mapping[str, Any] | None = None
    ) -> _Answer:
        url = httpx2.URL(self._url + path, params=query)
        known = self._account.answers.get(str(url)) if method == "GET" else None
        headers = self._headers | ({"If-None-Match": known.etag} if known and known.etag else {})
        async with self._send(method, url, headers, body) as response:
            if known and response.status_code == 304:
                # An unchanged last page can be full, and have gained a successor.
                answer = _Answer(known.body, known.etag, _find_next(response) or known.next_url)
            else:
                await self._require_success(response, f"{method} {path}")
                answer = _Answer(
                    await self._read(response), response.headers.get("etag"), _find_next(response)
                )
        if method == "GET":
            self._account.remember(str(url), answer)
        return answer

    @asynccontextmanager
    async def _send(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: Mapping[str, Any] | None = None
    ) -> AsyncIterator[httpx2.Response]:
        self._require_allowance()
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                httpx2.AsyncClient(
                    verify=_load_certificates(), timeout=None, trust_env=url.host not in LOOPBACK
                ) as client,
                client.stream(method, url, headers=headers, json=body) as response,
            ):
                self._account.paused_until = max(self._account.paused_until, _find_pause_end(response))
                yield response
        except TimeoutError:
            detail = f"{self._host} did not answer in {TIMEOUT} seconds."
            raise TurnkeeperError.of("forge_unreachable", detail) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            detail = f"{self._host} cannot be reached: {self._quote(str(error) or type(error).__name__)}"
            raise TurnkeeperError.of("forge_unreachable", detail) from None

    def _require_allowance(self) -> None:
        if (until := self._account.paused_until) > time.time():
            detail = f"{self._host} takes no more requests with this token until {format_timestamp(until)}."
            raise TurnkeeperError.of("forge_rate_limited", detail, until=until)

    async def _require_success(self, response: httpx2.Response, request: str) -> None:
        if response.is_success:
            return
        status = response.status_code
        words = self._quote(_find_message(await self._read(response)) or response.reason_phrase)
        if status == 429 or (status == 403 and "rate limit" in words.lower()):
            if self._account.paused_until <= time.time():
                self._account.paused_until = time.time() + _PAUSE_SECONDS
            self._require_allowance()
        if response.is_redirect:
            words = "The repository may have moved. Turnkeeper follows no redirect with its token."
        code = {401: "forge_unauthorized", 403: "forge_unauthorized"}.get(status, "forge_refused")
        detail = f"{self._host} answered {status} to {request}: {words}"
        raise TurnkeeperError.of("forge_unreachable" if status >= 500 else code, detail, status=status)

    async def _read(self, response: httpx2.Response) -> bytes:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_ANSWER_BYTES:
                detail = f"An answer of {self._host} is over {format_size(MAX_ANSWER_BYTES)}."
                raise TurnkeeperError.of("forge_refused", detail)
        return bytes(body)

    def _decode(self, answer: _Answer, path: str, type: type[T]) -> T:
        try:
            return msgspec.json.decode(answer.body, type=type)
        except UNREADABLE as error:
            detail = f"{self._host} gave an answer to {path} that cannot be read: {error}"
            hint = "Check the forge's `kind` and `url` in config.toml."
            raise TurnkeeperError.of("forge_refused", detail, hint=hint) from None

    def _quote(self, text: str) -> str:
        return escape_controls(shorten(Redactor([self._token]).text(text).strip(), 500))


def has_status(error: TurnkeeperError, *statuses: int) -> bool:
    return error.problem.context.get("status") in statuses


def _find_next(response: httpx2.Response) -> str | None:
    return response.links.get("next", {}).get("url")


def _find_pause_end(response: httpx2.Response) -> float:
    """Return the time before which the forge wants no further request."""
    headers = response.headers
    now = time.time()
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return now + min(float(seconds), _MAX_PAUSE_SECONDS)
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and (reset := headers.get("x-ratelimit-reset", "")).isdecimal()
    ):
        return min(float(reset), now + _MAX_PAUSE_SECONDS)
    return 0


class _Refusal(msgspec.Struct):
    message: str = ""
    errors: list[dict[str, Any] | str] | None = None


def _find_message(body: bytes) -> str:
    try:
        refusal = msgspec.json.decode(body, type=_Refusal)
    except UNREADABLE:
        return ""
    causes = (
        each if isinstance(each, str) else str(each.get("message", "")) for each in refusal.errors or ()
    )
    return " ".join(filter(None, [refusal.message, *causes]))
