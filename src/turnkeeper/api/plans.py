"""How much of a ChatGPT plan's usage limits a login has used."""

from typing import Annotated

from msgspec import Meta, Struct


class UsageWindow(Struct, frozen=True):
    used_percent: float
    minutes: int | None
    resets_at: str | None


class PlanUsage(Struct, frozen=True, kw_only=True):
    """What the provider last said about a login, to any session."""

    login: Annotated[str, Meta(description="Tells one login from another, and reveals nothing of it")]
    plan: str | None
    windows: list[UsageWindow]
    reported_at: str
    limited_until: Annotated[str | None, Meta(description="Set while the provider refuses the login")] = None
