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
from turnkeeper.formatting import format_size, pluralize
from turnkeeper.server.console import conversation, diffs, markup


def _shown(value: Any) -> Any:
    # Markup is made of parts that have been through this already.
    return formatting.escape_controls(value) if type(value) is str else value


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else formatting.format_duration(seconds)


def _compact(count: float, units: tuple[str, ...] = ("", "k", "M", "B")) -> str:
    if count < 999.5 or len(units) == 1:
        return f"{count:.3g}{units[0]}"
    return _compact(count / 1000, units[1:])


def _last_lines(text: str, lines: int, characters: int) -> tuple[str, str]:
    """What comes before a text's end, and that end."""
    end = "\n".join(text[-characters:].split("\n")[-lines:])
    return text[: len(text) - len(end)], end


def _printed(output: str) -> str:
    """What a progress bar would write over is kept, as lines."""
    return re.sub(r"\r+\n?", "\n", formatting.strip_colour(output))


def _choices(schema: dict[str, Any]) -> list[tuple[Any, Any]]:
    """The values that a form's field allows, with their labels, in each way that MCP lists them."""
    if schema.get("type") == "boolean":
        return [(True, "Yes"), (False, "No")]
    listing = schema.get("items") or schema
    titled = listing.get("oneOf") or listing.get("anyOf") or ()
    values = listing.get("enum") or ()
    named = zip(values, chain(listing.get("enumNames") or (), repeat(None)), strict=False)
    pairs = [*((option["const"], option.get("title")) for option in titled), *named]
    return [(value, label or value) for value, label in pairs]


def _frame(record: bytes) -> str:
    """Indented, if Codex wrote JSON."""
    with suppress(*UNREADABLE):
        record = record[:1] + msgspec.json.format(record[1:])
    return record[1:].decode(errors="replace")


environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
environment.globals |= {"counted": pluralize, "version": __version__, "PATCH_LINES": conversation.PATCH_LINES}
environment.tests["fit_for_markdown"] = markup.fits_markdown
environment.filters |= {
    "choices": _choices,
    "code": markup.code,
    "compact": _compact,
    "diff_of_change": diffs.of_change,
    "diffs_of_patch": diffs.of_patch,
    "duration": _duration,
    "fields": formatting.fields_of,
    "frame": _frame,
    "granted": formatting.describe_grants,
    "grouped": "{:,}".format,
    "last_lines": _last_lines,
    "markdown": markup.markdown,
    "pretty": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    "printed": _printed,
    "seconds": lambda time: datetime.fromisoformat(time).timestamp(),
    "shown_command": formatting.unwrap_shell,
    "size": format_size,
    "with_folding": diffs.with_folding,
}
environment.globals["ui"] = environment.get_template("parts.html").module
