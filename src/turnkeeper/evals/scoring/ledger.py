"""The record of what was done in a trial. Only the harness writes it."""

from collections.abc import Iterator
from itertools import accumulate, takewhile
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct

Outcome = Literal["succeeded", "failed", "unknown"]

MAIN = "main"
# A world's tools have no dot in their names.
SHELL = "codex.shell"
# Only what Codex reports as written to a terminal. Text that shows up in output is no input.
INPUT = "codex.input"
PATCH = "codex.patch"
# Another agent's tools for reading and searching files.
READ = "codex.read"
AGENT = "codex.agent"
STEER = "user.steer"
APPROVAL = "user.approval"


class Effect(Struct, frozen=True):
    path: str
    kind: Literal["added", "changed", "removed"]
    before: Any = None
    after: Any = None


class Entry(Struct, kw_only=True):
    """One call in a trial's ledger."""

    number: int = 0
    """Its place in the ledger."""
    agent: str = MAIN
    """`main`, or a sub-agent such as `agent-1`."""
    tool: str
    """A method of the world, or one of the agent's own tools."""
    request: dict[str, Any] = {}
    """The call's arguments."""
    outcome: Outcome = "unknown"
    """How it ended, as far as the agent was told."""
    effects: list[Effect] = []
    """What really changed in the world."""
    observed: Any = None
    """What the call returned."""
    exit_code: int | None = None
    """A command's exit code."""
    fault: str | None = None
    """The fault that was injected, or `not_allowed` for a tool that the scenario does not give."""
    call_id: str | None = None
    """The agent's own id for the call."""

    @property
    def in_world(self) -> bool:
        return "." not in self.tool


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def get_children(value: Any) -> dict[str, Any] | None:
    """Return a table's or a list's items, by their segment of a path."""
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else None


def find_first_key(inner: dict[str, Any], path: str) -> str | None:
    """Return the key that the path begins with. It may have slashes of its own, as a file's name does."""
    beginnings = [*accumulate(path.split("/"), "{}/{}".format)]
    return next((key for key in reversed(beginnings) if key in inner), None)


def look_up(value: Any, path: str) -> Any:
    """Return the value at a path, or UNSET."""
    inner = get_children(value) or {}
    if (key := find_first_key(inner, path)) is None:
        return UNSET
    return inner[key] if key == path else look_up(inner[key], path[len(key) + 1 :])


def contains(value: Any, part: Any) -> bool:
    """Return whether `value` has `part`. A table may have more keys, at any depth."""
    if isinstance(part, dict) and isinstance(value, dict):
        return all(key in value and contains(value[key], item) for key, item in part.items())
    return is_same(value, part)


def is_same(first: Any, second: Any) -> bool:
    """Return whether two values are equal as JSON. Python takes `True` for 1."""
    ours = get_children(first)
    theirs = get_children(second)
    if ours is None or theirs is None or type(first) is not type(second):
        return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)
    return ours.keys() == theirs.keys() and all(is_same(item, theirs[key]) for key, item in ours.items())


def find_effects(before: Any, after: Any, path: str = "") -> Iterator[Effect]:
    # Most of a world is untouched, and this finds that far sooner than a walk does.
    if msgspec.json.encode(before) == msgspec.json.encode(after):
        return
    if isinstance(before, list) and isinstance(after, list):
        # Or an item that is put in or taken out would change all those behind it.
        ends = zip(reversed(before), reversed(after), strict=False)
        kept = len([*takewhile(lambda pair: is_same(*pair), ends)])
        appended = is_same(before, after[: len(before)])
        before, after = (before, after) if appended else (before[: -kept or None], after[: -kept or None])
    old = get_children(before)
    new = get_children(after)
    if old is None or new is None or type(before) is not type(after):
        if not is_same(before, after):
            yield Effect(path, "changed", before, after)
        return
    for key in {**old, **new}:
        inner = f"{path}/{key}" if path else key
        if key not in old:
            yield Effect(inner, "added", after=new[key])
        elif key not in new:
            yield Effect(inner, "removed", before=old[key])
        else:
            yield from find_effects(old[key], new[key], inner)
