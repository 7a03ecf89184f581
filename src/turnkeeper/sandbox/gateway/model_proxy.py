"""Serves an agent's model calls: adds the real key, refuses what is not allowed, and meters the rest.

Commands share the agent's sandbox and can call this too, so nothing here trusts the caller.
"""

import asyncio
import contextlib
import secrets
import ssl
from asyncio import StreamReader, StreamWriter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus

import h11
import httpx2
import msgspec

from turnkeeper.sandbox.gateway.meter import Meter, ModelRoute
from turnkeeper.sandbox.gateway.model_apis import APIS, KEY_HEADERS, Json
from turnkeeper.sandbox.gateway.tally import Tally, read_error_message

# The budget is checked as a call begins, so this bounds how far it can be overshot.
MAX_CALLS = 16
# So that one sandbox cannot use up the descriptors of the gateway, which all share.
MAX_CONNECTIONS = 256
MAX_REQUEST_BYTES = 64 << 20
_READ_SECONDS = 60
_CHUNK = 1 << 16
_BROKE_OFF = "The provider's answer stopped before its end."
_RETURNED_HEADERS = ("content-type", "retry-after", "x-should-retry", "request-id", "x-request-id")


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str, *, over_budget: bool = False) -> None:
        super().__init__(f"Turnkeeper's gateway: {reason}")
        self.status = status
        self.over_budget = over_budget


@dataclass(frozen=True)
class _Call:
    target: str
    headers: dict[str, str]
    body: bytes


class _Caller:
    """One connection from the sandbox, which carries one request."""

    def __init__(self, reader: StreamReader, writer: StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.SERVER)

    async def read_head(self) -> h11.Request:
        if not isinstance(head := await self._read_event(), h11.Request):
            raise ConnectionResetError
        return head

    async def read_body(self) -> bytes:
        body = bytearray()
        while isinstance(event := await self._read_event(), h11.Data):
            body += event.data
            if len(body) > MAX_REQUEST_BYTES:
                reason = f"a request may have at most {MAX_REQUEST_BYTES:,} bytes."
                raise _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
        return bytes(body)

    async def wait_for_hang_up(self) -> None:
        with contextlib.suppress(OSError):
            while await self._reader.read(_CHUNK):
                pass

    def begin(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        self._send(h11.Response(status_code=status, headers=[*headers, ("connection", "close")]))

    async def write(self, data: bytes) -> None:
        self._send(h11.Data(data))
        await self._writer.drain()

    def end(self) -> None:
        self._send(h11.EndOfMessage())

    def _send(self, event: h11.Event) -> None:
        self._writer.write(self._http.send(event) or b"")

    async def _read_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(_READ_SECONDS):
                self._http.receive_data(await self._reader.read(_CHUNK))
        return event


@cache
def _load_certificates(ca_file: str | None) -> ssl.SSLContext:
    context = httpx2.create_ssl_context(trust_env=False)
    if ca_file:
        with contextlib.suppress(OSError):
            context.load_verify_locations(ca_file)
    return context


class ModelProxy:
    def __init__(self, meter: Meter, route: ModelRoute) -> None:
        self.route = route
        self._meter = meter
        self._api = APIS[route.provider.api]
        self._connections = 0
        self._places = asyncio.Semaphore(MAX_CALLS)
        self._client = httpx2.AsyncClient(
            proxy=route.provider.proxy,
            verify=_load_certificates(route.provider.ca_file),
            trust_env=False,
            # The agent has its own limit on a silent model, and hangs up.
            timeout=httpx2.Timeout(None, connect=30),
            limits=httpx2.Limits(keepalive_expiry=60),
        )

    async def serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        if self._connections >= MAX_CONNECTIONS:
            writer.transport.abort()
            return
        self._connections += 1
        try:
            await self._serve(reader, writer)
        finally:
            self._connections -= 1

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        caller = _Caller(reader, writer)
        with contextlib.closing(writer), contextlib.suppress(OSError, h11.ProtocolError, httpx2.HTTPError):
            try:
                await self._answer(caller)
            except _Refusal as refusal:
                caller.begin(refusal.status, [("content-type", "application/json")])
                await caller.write(msgspec.json.encode(self._api.build_error(refusal.status, str(refusal))))
                caller.end()
                # Closing with a body unread would reset the connection, and lose the refusal.
                await asyncio.wait_for(caller.wait_for_hang_up(), 1)

    async def close(self) -> None:
        await self._client.aclose()

    async def _answer(self, caller: _Caller) -> None:
        head = await caller.read_head()
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        path = head.target.decode().partition("?")[0]
        self._authorize(head.method, path, headers)
        async with self._places:
            call = self._check(path, headers, await caller.read_body())
            relay = self._relay_metered if self._api.generates.fullmatch(path) else self._relay
            relaying = asyncio.create_task(relay(caller, call))
            hanging_up = asyncio.create_task(caller.wait_for_hang_up())
            try:
                await asyncio.wait((relaying, hanging_up), return_when=asyncio.FIRST_COMPLETED)
            finally:
                hanging_up.cancel()
                # That closes the provider's connection, so it stops generating.
                relaying.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await relaying

    def _authorize(self, method: bytes, path: str, headers: dict[str, str]) -> None:
        given = (headers.get(name, "").removeprefix("Bearer ").encode() for name in KEY_HEADERS)
        if not any(secrets.compare_digest(key, self.route.dummy_key.encode()) for key in given):
            raise _Refusal(HTTPStatus.UNAUTHORIZED, "that is not this session's key.")
        paths = filter(None, (self._api.generates, self._api.counts))
        if method != b"POST" or not any(pattern.fullmatch(path) for pattern in paths):
            raise _Refusal(HTTPStatus.NOT_FOUND, "only model calls are passed on.")

    def _check(self, path: str, headers: dict[str, str], content: bytes) -> _Call:
        try:
            body = msgspec.json.decode(content, type=Json)
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise _Refusal(HTTPStatus.BAD_REQUEST, "the request's body is not a JSON object.") from None
        if not self.route.network and (use := next(self._api.list_web_uses(body), None)):
            reason = f"this session has no `network`, so the provider may not reach the web for it ({use})."
            raise _Refusal(HTTPStatus.BAD_REQUEST, reason)
        query = self._api.prepare(path, body)
        passed = {name: headers[name] for name in ("user-agent", *self._api.headers) if name in headers}
        return _Call(
            f"{path}?{query}" if query else path,
            {**passed, "content-type": "application/json", **self.route.provider.headers},
            # Encoded anew, so that the provider reads what was checked, even where a name comes twice.
            msgspec.json.encode(body),
        )

    async def _relay_metered(self, caller: _Caller, call: _Call) -> None:
        tally = Tally(self._meter, self._api)
        ceiling = self._meter.read_ceiling()
        try:
            if ceiling is not None and self._meter.read().usage.total_tokens >= ceiling:
                # Agents try again after most other statuses.
                raise _Refusal(HTTPStatus.BAD_REQUEST, "the token budget is used up.", over_budget=True)
            await self._relay(caller, call, tally)
        except _Refusal as refusal:
            tally.fail(refusal.status.value, str(refusal), over_budget=refusal.over_budget)
            raise
        except httpx2.HTTPError:
            tally.settle(call.body)
            if not tally.has_ended:
                tally.fail(HTTPStatus.BAD_GATEWAY.value, _BROKE_OFF, broke_off=True)
            if not self._api.closes_broken_answer:
                raise
            caller.end()
        except (asyncio.CancelledError, OSError):
            tally.settle(call.body)
            raise

    async def _relay(self, caller: _Caller, call: _Call, tally: Tally | None = None) -> None:
        """Pass the provider's answer on. Each piece is counted before the caller gets it."""
        async with contextlib.aclosing(await self._send(call)) as response:
            headers = [
                (name, response.headers[name]) for name in _RETURNED_HEADERS if name in response.headers
            ]
            caller.begin(response.status_code, headers)
            if response.is_success and "event-stream" in response.headers.get("content-type", ""):
                async for chunk in response.aiter_bytes():
                    if tally:
                        tally.count_stream(chunk)
                    await caller.write(chunk)
                if tally and not tally.has_ended:
                    raise httpx2.RemoteProtocolError(_BROKE_OFF)
                rest = b""
            else:
                # Some providers quote the key in an error.
                rest = (await response.aread()).replace(self.route.provider.key.encode(), b"[REDACTED]")
        if tally and response.is_success:
            tally.count_event(rest)
            tally.settle(call.body)
        elif tally:
            tally.fail(response.status_code, read_error_message(rest), retry_after=_read_delay(response))
        await caller.write(rest)
        caller.end()

    async def _send(self, call: _Call) -> httpx2.Response:
        url = self.route.provider.url.rstrip("/") + call.target
        try:
            request = self._client.build_request("POST", url, headers=call.headers, content=call.body)
            return await self._client.send(request, stream=True)
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            # Not the error's own words, which can have a URL with a password.
            reason = f"the provider cannot be reached ({type(error).__name__})."
            raise _Refusal(HTTPStatus.BAD_GATEWAY, reason) from None


def _read_delay(response: httpx2.Response) -> float | None:
    text = response.headers.get("retry-after", "")
    return float(text) if text.isdecimal() else None
