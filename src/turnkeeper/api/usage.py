"""The answer of `turnkeeper usage`."""

from typing import Annotated

from msgspec import Meta, Struct

from turnkeeper.api.plans import PlanUsage
from turnkeeper.api.sessions import Usage


class DayUsage(Struct, frozen=True):
    day: Annotated[str, Meta(description="A date, in UTC")]
    usage: Usage


class SessionUsage(Struct, frozen=True):
    id: str
    name: str | None
    owner: str | None
    removed: bool
    usage: Usage


class OwnerUsage(Struct, frozen=True):
    name: Annotated[str | None, Meta(description="Null for the server's own token")]
    usage: Usage


class UsageReport(Struct, frozen=True, kw_only=True):
    """Counts from the day `since` on. Days come oldest first; sessions and tokens, largest first."""

    since: str
    plans: list[PlanUsage]
    total: Usage
    days: list[DayUsage]
    sessions: list[SessionUsage]
    tokens: list[OwnerUsage]
