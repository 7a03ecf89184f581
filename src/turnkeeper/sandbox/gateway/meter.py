"""The files through which a host gives the gateway a model's key and budget, and learns what was spent.

Each file has one writer and appears whole. The sandbox cannot see the folder.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from turnkeeper.api.agents import ApiName
from turnkeeper.api.sessions import Usage
from turnkeeper.files import write_private

T = TypeVar("T")

# On a sandbox's own loopback, beside the proxy's port.
MODEL_PORT = 61081


class Provider(Struct, frozen=True, kw_only=True):
    """A model API, and what it takes to call it."""

    api: ApiName
    url: str
    # The headers that carry the real key.
    headers: dict[str, str]
    key: str
    proxy: str | None = None
    ca_file: str | None = None


class ModelRoute(Struct, frozen=True, kw_only=True):
    """Where an agent calls its model, and where the gateway sends those calls."""

    version: int = 1
    provider: Provider
    port: int
    # What the agent has in place of the key. It is good for this start only.
    dummy_key: str
    # Whether the agent has the host's network. Then the port is the host's, and web tools are allowed.
    network: bool


class ModelFailure(Struct, frozen=True, kw_only=True):
    # Its number among the calls, from 1.
    call: int
    status: int
    message: str
    retry_after: float | None = None
    over_budget: bool = False
    # The provider had begun its answer, and never ended it.
    broke_off: bool = False


class Reading(Struct, frozen=True, kw_only=True):
    """All that one start of an agent has spent."""

    version: int = 1
    usage: Usage = Usage()
    calls: int = 0
    # How many calls ended before the provider gave their tokens, which were then estimated.
    estimated: int = 0
    # Set by a call that fails, and cleared by one that succeeds.
    failure: ModelFailure | None = None


@dataclass(frozen=True)
class Meter:
    folder: Path

    # The session's host calls these.

    def write_route(self, route: ModelRoute) -> None:
        self._write("route.json", route)

    def set_ceiling(self, total_tokens: int | None) -> None:
        """Have calls refused once the reading's total has reached this."""
        self._write("ceiling.json", total_tokens)

    def read(self) -> Reading:
        return self._read("reading.json", Reading) or Reading()

    @property
    def is_served(self) -> bool:
        """Whether a gateway has begun to listen for the agent."""
        return (self.folder / "served").exists()

    # The gateway calls these.

    def read_route(self) -> ModelRoute | None:
        return self._read("route.json", ModelRoute)

    def read_ceiling(self) -> int | None:
        return self._read("ceiling.json", int)

    def write(self, reading: Reading) -> None:
        # A call may end after its sandbox was removed, and must not bring the folder back.
        if self.folder.exists():
            self._write("reading.json", reading)

    def mark_served(self) -> None:
        (self.folder / "served").touch()

    def _write(self, name: str, value: object) -> None:
        write_private(self.folder / name, msgspec.json.encode(value), durable=False)

    def _read(self, name: str, kind: type[T]) -> T | None:
        try:
            found: T | None = msgspec.json.decode((self.folder / name).read_bytes(), type=kind | None)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        return found
