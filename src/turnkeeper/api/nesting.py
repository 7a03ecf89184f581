"""Limits on how deep JSON may nest.

Codex drops a frame that nests 128 deep without a reply, and what Python can only just decode it
might not encode again inside a journal record.
"""

from typing import Any

from msgspec import Struct, structs

# Of each field of a request, and of a structured reply.
MAX_DOCUMENT_DEPTH = 100
# Of an MCP server's config, and of an action's parameters and answer.
MAX_VALUE_DEPTH = 64


def is_too_deep(value: Any, limit: int) -> bool:
    """Return whether objects and arrays nest more than `limit` deep."""
    if isinstance(value, Struct):
        value = list(structs.astuple(value))
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return limit == 0 or any(is_too_deep(item, limit - 1) for item in items)
