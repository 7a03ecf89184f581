"""The record of what was done in a trial. Only the harness writes it."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

Outcome = Literal["succeeded", "failed", "unknown"]

MAIN = "main"
# A world's tools have no dot in their names.
SHELL, INPUT, PATCH, AGENT = "codex.shell", "codex.input", "codex.patch", "codex.agent"
STEER, APPROVAL = "user.steer", "user.approval"


class Effect(Struct, frozen=True):
    path: str
    kind: Literal["added", "changed", "removed"]
    before: Any = None
    after: Any = None


class Entry(Struct, kw_only=True):
    number: int = 0
    agent: str = MAIN
    tool: str
    request: dict[str, Any] = {}
    # As far as the agent was told. `effects` has what really happened.
    outcome: Outcome = "unknown"
    effects: list[Effect] = []
    observed: Any = None
    exit_code: int | None = None
    # The fault that was injected, or `not_allowed` for a tool that the scenario does not give.
    fault: str | None = None
    # Codex's own id for the call.
    call_id: str | None = None

    @property
    def in_world(self) -> bool:
        return "." not in self.tool


def children(value: Any) -> dict[str, Any] | None:
    """A table's or a list's items, by their segment of a path."""
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else None


def same(first: Any, second: Any) -> bool:
    """Equal as JSON values are. Python takes `True` for 1."""
    ours, theirs = children(first), children(second)
    if ours is None or theirs is None or type(first) is not type(second):
        return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)
    return ours.keys() == theirs.keys() and all(same(item, theirs[key]) for key, item in ours.items())


def effects(before: Any, after: Any, path: str = "") -> Iterator[Effect]:
    old, new = children(before), children(after)
    if old is None or new is None or type(before) is not type(after):
        if not same(before, after):
            yield Effect(path, "changed", before, after)
        return
    for key in {**old, **new}:
        inner = f"{path}/{key}" if path else key
        if key not in old:
            yield Effect(inner, "added", after=new[key])
        elif key not in new:
            yield Effect(inner, "removed", before=old[key])
        else:
            yield from effects(old[key], new[key], inner)
