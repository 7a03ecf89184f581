"""A transcript's lines, each with its style, about runners and calls to actions."""

from collections.abc import Iterator
from typing import Any

import msgspec

from turnkeeper.api.actions import ActionRecord

Line = tuple[str, str]


def describe_runner(runner: dict[str, Any]) -> Line:
    if runner["fallback"]:
        return f"fallback: a plain model call answers, with no tools or thread ({runner['reason']})", "yellow"
    return f"runner: {runner['name']}, with no model", "dim"


def describe_action(type: str, data: dict[str, Any]) -> Iterator[Line]:
    if type == "action.started":
        yield f"action: {data['action']} ({data['method']} {data['route']})", "bold cyan"
    # A routed turn says the same in its reply, or in its error.
    elif data["via"] != "message":
        record = msgspec.convert(data, ActionRecord)
        yield record.for_person(), "red" if record.error else "dim"
        if record.error:
            yield f"  {record.error.detail}", "red"
