"""Serves one sandbox's connections: CONNECT, plain HTTP, and ports of the host's loopback."""

import asyncio
import contextlib
import re
import socket
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus

from turnkeeper.sandbox.gateway.channel import Channel
from turnkeeper.sandbox.gateway.hosts import (
    is_allowed,
    is_public,
    join_authority,
    parse_address,
    split_authority,
)
from turnkeeper.sandbox.gateway.upstream import Upstream, UpstreamError

Resolver = Callable[[str], Awaitable[list[str]]]

MAX_CONNECTIONS = 256
_HEAD_SECONDS = 30
_CONNECT_SECONDS = 10
_LOOKUP_SECONDS = 2
_POLL_SECONDS = 0.05
_CHUNK = 1 << 16
_REQUEST_LINE = re.compile(r"([A-Z-]+) ([!-~]+) (HTTP/1\.[01])")
_URL = re.compile(r"(?i)http://(?:[^/?#@]*@)?([^/?#@]+)([^#]*)")
_REPLACED_HEADERS = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class _Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        self.status = status
        self.reason = reason

    def encode(self) -> bytes:
        # Most tools show only the status line of a refused CONNECT, so the reason goes there too.
        body = f"Turnkeeper's gateway: {self.reason}\n"
        head = f"HTTP/1.1 {self.status.value} {self.reason}\r\nContent-Type: text/plain\r\nConnection: close"
        return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


@dataclass(frozen=True)
class _Request:
    host: str
    port: int
    # What the origin server is sent first. A tunnel has none.
    head: bytes | None


async def resolve_with_system(name: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


class Proxy:
    def __init__(self, channel: Channel, resolve: Resolver = resolve_with_system) -> None:
        self._channel = channel
        self._resolve = resolve
        self._writers: set[StreamWriter] = set()

    async def serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        """Serve a client of the HTTP proxy."""
        with self._tracking(writer):
            try:
                request = await _read_request(reader)
                origin_reader, origin_writer = await self._connect(request)
            except _Refusal as refusal:
                writer.write(refusal.encode())
                writer.write_eof()
                # Closing with a body unread would reset the connection, and lose the refusal.
                async with asyncio.timeout(1):
                    while await reader.read(_CHUNK):
                        pass
                return
            if request.head is None:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await self._relay(reader, writer, origin_reader, origin_writer)

    async def forward(self, host: str, port: int, reader: StreamReader, writer: StreamWriter) -> None:
        """Serve a client that connected to a port which stands for the host's own."""
        with self._tracking(writer):
            await self._relay(reader, writer, *await self._connect(_Request(host, port, None)))

    def close(self) -> None:
        for writer in self._writers:
            writer.transport.abort()

    @contextlib.contextmanager
    def _tracking(self, writer: StreamWriter) -> Iterator[None]:
        # Each connection has two ends.
        if len(self._writers) >= 2 * MAX_CONNECTIONS:
            writer.transport.abort()
        self._writers.add(writer)
        try:
            with contextlib.suppress(OSError, RuntimeError, _Refusal):
                yield
        finally:
            self._writers.discard(writer)
            writer.close()

    async def _relay(
        self,
        reader: StreamReader,
        writer: StreamWriter,
        origin_reader: StreamReader,
        origin_writer: StreamWriter,
    ) -> None:
        with self._tracking(origin_writer):
            await asyncio.gather(_copy(reader, origin_writer), _copy(origin_reader, writer))

    async def _connect(self, request: _Request) -> tuple[StreamReader, StreamWriter]:
        """Connect to a request's host, and send its head."""
        # Before the name is resolved, since a look-up can carry data out too.
        await self._authorize(request.host, request.port)
        rules = self._channel.read_rules()
        scheme = "http" if request.head else "https"
        try:
            if upstream := rules and Upstream.choose(rules.proxies, scheme, request.host, request.port):
                return await self._connect_through(upstream, request)
        except UpstreamError as error:
            raise _Refusal(HTTPStatus.BAD_GATEWAY, f"the user's own {scheme}_proxy {error}") from None
        reader, writer = await self._connect_directly(request.host, request.port)
        writer.write(request.head or b"")
        return reader, writer

    async def _connect_through(
        self, upstream: Upstream, request: _Request
    ) -> tuple[StreamReader, StreamWriter]:
        host = request.host
        port = request.port
        # Often only the proxy can resolve a name. Where we can too, a private address needs its own entry.
        with contextlib.suppress(TimeoutError):
            found = (
                [] if parse_address(host) else await asyncio.wait_for(self._look_up(host), _LOOKUP_SECONDS)
            )
            if found:
                await self._choose_addresses(host, port, found)
        try:
            async with asyncio.timeout(_HEAD_SECONDS):
                if request.head:
                    return await upstream.send(host, port, request.head)
                return await upstream.open_tunnel(host, port)
        except TimeoutError:
            raise UpstreamError("does not answer") from None

    async def _connect_directly(self, host: str, port: int) -> tuple[StreamReader, StreamWriter]:
        addresses = (
            [host]
            if parse_address(host)
            else await self._choose_addresses(host, port, await self._look_up(host))
        )
        for address in addresses:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return await asyncio.open_connection(address, port)
        raise _Refusal(HTTPStatus.BAD_GATEWAY, f"{join_authority(host, port)} cannot be reached")

    async def _look_up(self, name: str) -> list[str]:
        try:
            return [str(address) for address in map(parse_address, await self._resolve(name)) if address]
        except OSError:
            return []

    async def _choose_addresses(self, name: str, port: int, found: list[str]) -> list[str]:
        """Return those of a name's addresses that may be connected to."""
        if not found:
            raise _Refusal(HTTPStatus.BAD_GATEWAY, f"{name} has no address")
        rules = self._channel.read_rules()
        patterns = [*(rules.allow_hosts if rules else ())]
        if name == "localhost":
            patterns.append(name)
        if usable := [
            address for address in found if is_public(address) or is_allowed(patterns, address, port)
        ]:
            return usable
        # The same one each time, so that an answer serves the next try.
        await self._authorize(min(found), port, resolved_from=name)
        return [min(found)]

    async def _authorize(self, host: str, port: int, resolved_from: str | None = None) -> None:
        """Return once a host is allowed by the rules or by an answer."""
        started = time.monotonic()
        subject = join_authority(host, port)
        if resolved_from:
            subject = f"{resolved_from} leads to the private address {subject}, which"
        while rules := self._channel.read_rules():
            if is_allowed(rules.allow_hosts, host, port):
                return
            request = self._channel.ask(host, port, resolved_from)
            answer = request and self._channel.read_answer(request)
            if answer:
                return
            if answer is False:
                raise _Refusal(HTTPStatus.FORBIDDEN, f"{subject} was denied")
            if request is None or not rules.hold_seconds:
                break
            if time.monotonic() - started >= rules.hold_seconds:
                raise _Refusal(
                    HTTPStatus.FORBIDDEN, f"{subject} waits for the user's approval; try again later"
                )
            await asyncio.sleep(_POLL_SECONDS)
        raise _Refusal(HTTPStatus.FORBIDDEN, f"{subject} is not an allowed host")


async def _read_request(reader: StreamReader) -> _Request:
    try:
        async with asyncio.timeout(_HEAD_SECONDS):
            return _parse_request(await reader.readuntil(b"\r\n\r\n"))
    except (ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        raise _Refusal(
            HTTPStatus.BAD_REQUEST, "Send CONNECT HOST:PORT, or a request for an http:// URL"
        ) from None


def _parse_request(head: bytes) -> _Request:
    first, *headers = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
    if not (line := _REQUEST_LINE.fullmatch(first)):
        raise ValueError(first)
    method, target, version = line.groups()
    if method == "CONNECT":
        host, port = split_authority(target)
        return _Request(host, port or 443, None)
    if not (url := _URL.fullmatch(target)):
        raise ValueError(target)
    authority, path = url.groups()
    host, port = split_authority(authority)
    names = [header.partition(":")[0].strip().lower() for header in headers]
    lines = [
        f"{method} /{path.removeprefix('/')} {version}",
        f"Host: {authority}",
        # One request a connection, since the client's next may be meant for another host.
        "Connection: upgrade, close" if "upgrade" in names else "Connection: close",
        *(header for name, header in zip(names, headers, strict=True) if name not in _REPLACED_HEADERS),
    ]
    return _Request(host, port or 80, "\r\n".join([*lines, "", ""]).encode("latin-1"))


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    try:
        while chunk := await reader.read(_CHUNK):
            writer.write(chunk)
            await writer.drain()
        # TLS, to a proxy, cannot be closed in one direction.
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()
    except OSError:
        # This also ends the copy in the other direction.
        writer.close()
