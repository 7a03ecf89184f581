"""Removes a trial's token and the provider's key from what is kept, however they were escaped."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

import re2

from turnkeeper.redaction import MIN_SECRET_LENGTH, REDACTED


def _build_character_pattern(character: str) -> str:
    """Match a character as it is, or as JSON, Python, a URL or HTML would escape it, once or more."""
    number = ord(character)
    escapes = rf"\\+(?:u|x)0*{number:x}|%(?:25)*{number:02x}|&(?:amp;)*#(?:x0*{number:x}|0*{number});"
    return rf"(?:\\*{re2.escape(character)}|(?i:{escapes}))"


def _list_encodings(secret: bytes) -> Iterator[str]:
    yield from (secret.hex(), secret.hex().upper())
    for offset in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            # The groups at both ends also hold bits of the text around the secret.
            yield encode(secret[offset : len(secret) - (len(secret) - offset) % 3]).decode()


def _compile_finder(secret: str) -> Any:
    options = re2.Options()
    # A login's token has thousands of characters.
    options.max_mem = 256 << 20
    spellings = (
        "".join(map(_build_character_pattern, secret)),
        *map(re2.escape, _list_encodings(secret.encode())),
    )
    return re2.compile("|".join(spellings), options)


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        # The longest first, in case one holds another.
        longest_first = sorted(secrets, key=len, reverse=True)
        self._finders = [
            _compile_finder(secret) for secret in longest_first if len(secret) >= MIN_SECRET_LENGTH
        ]

    def json(self, value: Any) -> Any:
        if isinstance(value, str) and len(value) >= MIN_SECRET_LENGTH:
            for finder in self._finders:
                value = finder.sub(REDACTED, value)
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        if isinstance(value, dict):
            return {self.json(name): self.json(item) for name, item in value.items()}
        return value
