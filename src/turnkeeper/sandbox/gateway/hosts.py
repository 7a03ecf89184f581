"""Reads host patterns, and decides which hosts and addresses they allow."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Self

from turnkeeper.api.errors import TurnkeeperError

# On each sandbox's own loopback. It lies above the ports that Linux hands out by itself.
PROXY_PORT = 61080

_AUTHORITY = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}")
_MAX_NAME = 253
_LOCALHOST = ("127.0.0.1", "::1")
# The last 32 bits of these are an IPv4 address.
_CARRIES_IPV4 = (ip_network("64:ff9b::/96"), ip_network("::/96"))


def parse_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def is_public(host: str) -> bool:
    address = parse_address(host)
    if isinstance(address, IPv6Address):
        if address.is_site_local:
            return False
        carries = any(address in network for network in _CARRIES_IPV4)
        address = IPv4Address(address.packed[-4:]) if carries else address.sixtofour or address
    return address is not None and address.is_global and not address.is_multicast


def split_authority(text: str) -> tuple[str, int | None]:
    """Split `HOST[:PORT]`, and give the host its one spelling. Raises ValueError."""
    if "%" not in text and (address := parse_address(text)):
        return str(address), None
    if "%" in text or not (match := _AUTHORITY.fullmatch(text)):
        raise ValueError(text)
    port = int(match["port"]) if match["port"] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError(text)
    if address := parse_address(match["bracketed"] or match["plain"]):
        return str(address), port
    name = (match["plain"] or "").removesuffix(".").encode("idna").decode().lower()
    if len(name) > _MAX_NAME or not _NAME.fullmatch(name):
        raise ValueError(text)
    return name, port


def join_authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class HostPattern:
    host: str
    # None for every port.
    port: int | None
    # It covers the names under `host`, and not `host` itself.
    subdomains: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        subdomains = text.startswith("*.")
        try:
            host, port = split_authority(text.removeprefix("*."))
            if subdomains and parse_address(host):
                raise ValueError(text)
        except ValueError:
            detail = (
                f"{text!r} is not a host. Write HOST or HOST:PORT, such as pypi.org or *.example.com:443."
            )
            raise TurnkeeperError.of("invalid_request", detail) from None
        return cls(host, port, subdomains)

    @property
    def is_localhost(self) -> bool:
        return not self.subdomains and self.host in ("localhost", *_LOCALHOST)

    def matches(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if self.subdomains:
            # An address never matches: no name ends in a number.
            return host.endswith(f".{self.host}")
        return host == self.host or (self.host == "localhost" and host in _LOCALHOST)


def is_allowed(patterns: Iterable[str], host: str, port: int) -> bool:
    return any(HostPattern.parse(text).matches(host, port) for text in patterns)
