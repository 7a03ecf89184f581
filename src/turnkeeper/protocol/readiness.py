"""Which runners could answer a turn now."""

from typing import Literal

from msgspec import Struct

from turnkeeper.protocol.errors import Problem


class RunnerReadiness(Struct, frozen=True, kw_only=True):
    name: str
    state: Literal["ready", "blocked"]
    keeps_thread: bool
    has_tools: bool
    can_write: bool
    blockers: list[Problem]


class Readiness(Struct, frozen=True):
    runners: list[RunnerReadiness]
