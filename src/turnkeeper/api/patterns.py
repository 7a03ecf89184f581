"""Patterns that input must match, each with the words that a refusal uses in its place."""

from typing import Any

from msgspec import Meta

_MEANINGS: dict[str, str] = {}


def matching(pattern: str, meaning: str, **more: Any) -> Meta:
    """Return a constraint whose refusal says `meaning` in place of the pattern."""
    _MEANINGS[f"`str` matching regex {pattern!r}"] = meaning
    return Meta(pattern=pattern, **more)


def explain_validation_error(error: Exception) -> str:
    """Return what msgspec says of a value that it refused."""
    message = str(error)
    for regex, meaning in _MEANINGS.items():
        message = message.replace(regex, meaning)
    return message
