"""Lays one set of given options over another, as flags lie over a file's defaults."""

from collections.abc import Mapping
from typing import Any


def layer_options(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of both. Those `above` win, in a table key by key."""
    layered = dict(below)
    for name, value in above.items():
        earlier = below.get(name)
        layered[name] = earlier | value if isinstance(earlier, dict) and isinstance(value, dict) else value
    return layered
