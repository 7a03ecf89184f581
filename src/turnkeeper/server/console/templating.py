"""The Jinja environment. It escapes every value, and shows control characters as their codes."""

import json
import re
from contextlib import suppress
from datetime import datetime
from itertools import chain, repeat
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from turnkeeper import __version__, formatting
from turnkeeper.api.errors import UNREADABLE
from turnkeeper.api.sessions import text_of
from turnkeeper.formatting import format_size, pluralize
from turnkeeper.server import permissions
from turnkeeper.server.console import conversation, diffs, markup

_SYSTEMS = {name: name for name in ("Android", "iPhone", "iPad", "Windows", "Mac", "Linux")}


def _escape_value(value: Any) -> Any:
    # Markup is made of parts that have been through this already.
    return formatting.escape_controls(value) if type(value) is str else value


def _format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else formatting.format_duration(seconds)


def _format_count(count: float, units: tuple[str, ...] = ("", "k", "M", "B")) -> str:
    if count < 999.5 or len(units) == 1:
        return f"{count:.3g}{units[0]}"
    return _format_count(count / 1000, units[1:])


def _split_tail(text: str, lines: int, characters: int) -> tuple[str, str]:
    """Return what comes before a text's end, and that end."""
    end = "\n".join(text[-characters:].split("\n")[-lines:])
    return text[: len(text) - len(end)], end


def _split_head(text: str, lines: int, characters: int) -> tuple[str, str]:
    """Return a text's start, and what follows it."""
    start = "\n".join(text[:characters].split("\n")[:lines])
    return start, text[len(start) :].removeprefix("\n")


def _clean_output(output: str) -> str:
    """Strip colours from output. What a progress bar would write over is kept, as lines."""
    return re.sub(r"\r+\n?", "\n", formatting.strip_colour(output))


def _list_choices(schema: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Return the values that a form's field allows, with their labels, in each way that MCP lists them."""
    if schema.get("type") == "boolean":
        return [(True, "Yes"), (False, "No")]
    listing = schema.get("items") or schema
    titled = listing.get("oneOf") or listing.get("anyOf") or ()
    values = listing.get("enum") or ()
    named = zip(values, chain(listing.get("enumNames") or (), repeat(None)), strict=False)
    pairs = [*((option["const"], option.get("title")) for option in titled), *named]
    return [(value, label or value) for value, label in pairs]


def _name_browser(user_agent: str | None) -> str:
    """Return such as "Firefox on Linux". Browsers also name those that they descend from, so order counts."""

    def find(names: dict[str, str]) -> str | None:
        return next((name for mark, name in names.items() if mark in (user_agent or "")), None)

    browser = find({"Firefox/": "Firefox", "Edg/": "Edge", "Chrome/": "Chrome", "Safari/": "Safari"})
    system = find(_SYSTEMS)
    return " on ".join(filter(None, [browser or "A browser", system]))


def _format_frame(record: bytes) -> str:
    """Return a record as text, indented if Codex wrote JSON."""
    with suppress(*UNREADABLE):
        record = record[:1] + msgspec.json.format(record[1:])
    return record[1:].decode(errors="replace")


environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_escape_value,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
environment.globals |= {"counted": pluralize, "version": __version__, "PATCH_LINES": conversation.PATCH_LINES}
environment.globals["MEMBERS_APPROVALS"] = permissions.APPROVAL_KINDS
environment.tests["fit_for_markdown"] = markup.fits_markdown
environment.filters |= {
    "browser": _name_browser,
    "choices": _list_choices,
    "code": markup.code,
    "compact": _format_count,
    "diff_of_change": diffs.parse_change,
    "diffs_of_patch": diffs.parse_patch,
    "duration": _format_duration,
    "fields": formatting.get_form_fields,
    "first_lines": _split_head,
    "frame": _format_frame,
    "granted": formatting.describe_grants,
    "grouped": "{:,}".format,
    "last_lines": _split_tail,
    "markdown": markup.markdown,
    "pretty": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    "printed": _clean_output,
    "seconds": lambda time: datetime.fromisoformat(time).timestamp(),
    "shown_command": formatting.unwrap_shell,
    "size": format_size,
    "text_of": text_of,
    "with_folding": diffs.with_folding,
}
environment.globals["ui"] = environment.get_template("parts.html").module
