"""Connects through the caller's own proxy, on a network that has one."""

import asyncio
import base64
import re
import urllib.request
from asyncio import StreamReader, StreamWriter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote, urlsplit

from turnkeeper.sandbox.gateway.hosts import join_authority

_DEFAULT_PORTS = {"http": 80, "https": 443}
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")


class UpstreamError(Exception):
    """The caller's proxy cannot be used. The message never has its URL, which can hold a password."""


def read_proxies(shell: Mapping[str, str]) -> dict[str, str]:
    """Return the proxy variables by their first word. Lower case comes first, as it does for curl."""
    names = {word: f"{word}_proxy" for word in ("http", "https", "all", "no")}
    return {word: url for word, name in names.items() if (url := shell.get(name) or shell.get(name.upper()))}


@dataclass(frozen=True)
class Upstream:
    host: str
    port: int
    tls: bool
    # A whole header line, or nothing.
    authorization: str
    url: str

    @classmethod
    def choose(cls, proxies: Mapping[str, str], scheme: str, host: str, port: int) -> Self | None:
        """Return the proxy that the caller's own tools would use for a host, if any."""
        text = proxies.get(scheme) or proxies.get("all")
        if not text or urllib.request.proxy_bypass_environment(f"{host}:{port}", proxies):  # type: ignore[attr-defined]
            return None
        try:
            url = urlsplit(text if "://" in text else f"http://{text}")
            if url.scheme not in _DEFAULT_PORTS or not url.hostname:
                raise ValueError(url.scheme)
            proxy_port = url.port or _DEFAULT_PORTS[url.scheme]
        except ValueError:
            raise UpstreamError("is not an http:// or https:// URL") from None
        login = base64.b64encode(f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode())
        authorization = f"Proxy-Authorization: Basic {login.decode()}\r\n" if url.username else ""
        return cls(url.hostname, proxy_port, url.scheme == "https", authorization, url.geturl())

    async def send(self, host: str, port: int, head: bytes) -> tuple[StreamReader, StreamWriter]:
        """Pass on the head of a plain HTTP request. Proxies often refuse a tunnel to port 80."""
        line, _, headers = head.partition(b"\r\n")
        method, _, rest = line.partition(b" ")
        reader, writer = await self._open()
        origin = join_authority(host, port).removesuffix(":80").encode()
        writer.write(b"%b http://%b%b\r\n%b%b" % (method, origin, rest, self.authorization.encode(), headers))
        return reader, writer

    async def open_tunnel(self, host: str, port: int) -> tuple[StreamReader, StreamWriter]:
        authority = join_authority(host, port)
        reader, writer = await self._open()
        try:
            head = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{self.authorization}\r\n"
            writer.write(head.encode())
            try:
                status = _STATUS_LINE.match(await reader.readuntil(b"\r\n\r\n"))
            except (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                status = None
            if status is None or not status[1].startswith(b"2"):
                raise UpstreamError(f"answered {status[1].decode() if status else 'nothing'} for {authority}")
        except BaseException:
            writer.close()
            raise
        return reader, writer

    async def _open(self) -> tuple[StreamReader, StreamWriter]:
        try:
            return await asyncio.open_connection(self.host, self.port, ssl=self.tls or None)
        except (OSError, UnicodeError):
            raise UpstreamError("cannot be reached") from None
