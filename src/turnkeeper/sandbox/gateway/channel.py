"""The files through which a session's host and the gateway talk. Either may be down at any time.

Each file has one writer and appears whole. The sandbox cannot see the folder.
"""

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from turnkeeper.files import write_private
from turnkeeper.sandbox.gateway.hosts import HostPattern, join_authority

# So that a command which tries host after host cannot bury the user in questions.
MAX_OPEN_REQUESTS = 32
HOLD_SECONDS = 30


class NetworkRules(Struct, frozen=True, kw_only=True):
    version: int = 1
    allow_hosts: tuple[str, ...] = ()
    # How long a connection to another host waits for an answer. With 0, it is refused at once.
    hold_seconds: float = HOLD_SECONDS
    # The caller's own, as `read_proxies` gives them.
    proxies: dict[str, str] = {}

    def allowing(self, hosts: Iterable[str]) -> Self:
        return msgspec.structs.replace(self, allow_hosts=tuple(dict.fromkeys((*self.allow_hosts, *hosts))))

    def without_hold(self) -> Self:
        return msgspec.structs.replace(self, hold_seconds=0)


class HostRequest(Struct, frozen=True, kw_only=True):
    """A host that a command tried to reach, and that the rules do not allow."""

    version: int = 1
    # New each time that the host is asked about anew, so it can name an approval.
    id: str
    host: str
    port: int
    # If `host` is a private address: the allowed name that led to it.
    resolved_from: str | None = None

    @property
    def authority(self) -> str:
        """`HOST:PORT`, which is also a pattern for `allow_hosts`."""
        return join_authority(self.host, self.port)


@dataclass(frozen=True)
class Channel:
    folder: Path

    # The session's host calls these.

    def write_rules(self, rules: NetworkRules) -> None:
        """Set the rules for new connections, and for those that are held."""
        for text in rules.allow_hosts:
            HostPattern.parse(text)
        write_private(self.folder / "rules.json", msgspec.json.encode(rules), durable=False)

    def list_open_requests(self) -> list[HostRequest]:
        """List what has no answer yet, also where the connection has stopped waiting."""
        requests = filter(None, map(_read_request, sorted(self.folder.glob("*.request"))))
        return [request for request in requests if self.read_answer(request) is None]

    def answer(self, request_id: str, *, allowed: bool) -> None:
        """Answer for every connection to that host and port, until `forget_answers`."""
        write_private(self.folder / f"{request_id}.answer", msgspec.json.encode(allowed), durable=False)

    def forget_answers(self) -> None:
        """Have each answered host asked about again."""
        for path in self.folder.glob("*.request"):
            if (request := _read_request(path)) and self.read_answer(request) is not None:
                path.unlink()
                (self.folder / f"{request.id}.answer").unlink()

    # The gateway calls these.

    def read_rules(self) -> NetworkRules | None:
        try:
            return msgspec.json.decode((self.folder / "rules.json").read_bytes(), type=NetworkRules)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def ask(self, host: str, port: int, resolved_from: str | None = None) -> HostRequest | None:
        """Return the request for this host, made now if there is none. None if too many are open."""
        # A host's name can be too long for a file's.
        path = self.folder / f"{hashlib.sha256(join_authority(host, port).encode()).hexdigest()}.request"
        if request := _read_request(path):
            return request
        if len(self.list_open_requests()) >= MAX_OPEN_REQUESTS:
            return None
        request = HostRequest(id=secrets.token_hex(8), host=host, port=port, resolved_from=resolved_from)
        write_private(path, msgspec.json.encode(request), durable=False)
        return request

    def read_answer(self, request: HostRequest) -> bool | None:
        try:
            return msgspec.json.decode((self.folder / f"{request.id}.answer").read_bytes(), type=bool)
        except FileNotFoundError:
            return None


def _read_request(path: Path) -> HostRequest | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=HostRequest)
    except FileNotFoundError:
        return None
