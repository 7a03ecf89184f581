"""Removes secrets: the values that we know, and keys whose shape is unmistakable."""

import json
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
import re2

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError

T = TypeVar("T")

REDACTED = "[redacted]"
# A shorter value, such as the key "ollama", would match ordinary text.
MIN_SECRET_LENGTH = 8
MAX_EXCERPT = 2000

_WORD = "[A-Za-z0-9_-]"
# How a key begins, and what follows. No `\b`: it misses a key after an escaped newline.
_SHAPES = {
    ("sk-proj-", "sk-svcacct-", "sk-admin-", "sk-ant-", "sk-or-v1-"): _WORD + "{20,}",
    ("sk-",): "[A-Za-z0-9]{32,}",
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_"): "[A-Za-z0-9]{36,}",
    ("github_pat_", "glpat-", "xoxb-", "xoxp-"): _WORD + "{20,}",
    ("sk_live_", "rk_live_"): "[A-Za-z0-9]{24,}",
    ("AKIA",): "[0-9A-Z]{16}",
    ("AIzaSy",): _WORD + "{33}",
    ("eyJhbGci",): rf"{_WORD}+\.{_WORD}{{10,}}\.{_WORD}{{10,}}",
}
_HEADS = [head for heads in _SHAPES for head in heads]
_KEY_SHAPES = [f"(?:{'|'.join(heads)}){rest}" for heads, rest in _SHAPES.items()] + [
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[A-Za-z0-9+/=\s]|\\+[nr]){64,}-----END [A-Z ]*PRIVATE KEY-----"
]
_UNFINISHED_SHAPES = [
    f"(?:{'|'.join(_HEADS)})[A-Za-z0-9_.-]*",
    r"-----BEGIN [A-Z ]*(?:-{1,5}|PRIVATE KEY-----[A-Za-z0-9+/=\s]*(?:-{1,5}[A-Z ]*-{0,4})?)?",
]
_UNFINISHED_KEY = re2.compile(f"(?:{'|'.join(_UNFINISHED_SHAPES)})$")
_LONGEST_KEY = 8192
_CONTEXT = 12
_ESCAPE_END = re.compile(r"(\\[a-z]|\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2}|\[[0-9;]*[mK])\Z")

_GUESS = re2.compile(
    r"""(?i)((?:token|secret|password|passwd|api[_-]?key)["']?\s*[=:]\s*["']?|bearer\s+)[^\s"',;&]{4,}"""
)
_URL_PASSWORD = re2.compile(r"(://[^/\s:@]*:)[^/\s@]+@")


def _redact_likely_secrets(text: str) -> str:
    """Redact what only looks like a secret.

    `TOKEN=value` is taken for a secret only in error text and stderr: code is full of it.
    """
    guessed: str = _URL_PASSWORD.sub(rf"\1{REDACTED}@", _GUESS.sub(rf"\1{REDACTED}", text))
    return guessed


def error_excerpt(text: str) -> str:
    """Return the start of an error's text, without what looks like a secret."""
    return _redact_likely_secrets(text[: 2 * MAX_EXCERPT])[:MAX_EXCERPT].strip()


def redact_error_fields(line: bytes) -> bytes:
    """Return a frame without what looks like a secret in its `error` fields."""

    def clean(value: Any, in_error: bool) -> Any:
        if isinstance(value, dict):
            return {key: clean(item, in_error or key == "error") for key, item in value.items()}
        if isinstance(value, list):
            return [clean(item, in_error) for item in value]
        return _redact_likely_secrets(value) if in_error and isinstance(value, str) else value

    if b'"error":{' not in line and b'"error":"' not in line:
        return line
    try:
        frame = msgspec.json.decode(line)
        cleaned = clean(frame, False)
    except UNREADABLE:
        return line
    return line if cleaned == frame else msgspec.json.encode(cleaned)


def _is_inside_a_word(text: str, at: int) -> bool:
    """Return whether an "sk-" only ends a word, as in "flask-admin", and no escape such as `%3D`."""
    before = text[max(at - _CONTEXT, 0) : at]
    return (
        text.startswith(("sk-", "sk_", "rk_"), at)
        and before[-1:].isascii()
        and before[-1:].isalpha()
        and not _ESCAPE_END.search(before)
    )


def _list_spellings(secret: str) -> set[str]:
    """Return the value itself, as JSON writes it, and as JSON within JSON does."""
    spellings = {secret}
    for _ in range(2):
        spellings |= {
            json.dumps(text, ensure_ascii=escape)[1:-1] for text in spellings for escape in (True, False)
        }
    return spellings | {text.replace("/", "\\/") for text in spellings}


class Redactor:
    """Replaces secrets in text, JSON lines and records."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        known = {
            text for secret in secrets if len(secret) >= MIN_SECRET_LENGTH for text in _list_spellings(secret)
        }
        self._known = known
        self._beginnings = [*known, *_HEADS, "-----BEGIN "]
        options = re2.Options()
        options.longest_match = True
        pattern = "|".join([*map(re2.escape, sorted(known)), *_KEY_SHAPES])
        self._in_text = re2.compile(pattern, options)
        self._in_bytes = re2.compile(pattern.encode(), options)

    def finds(self, data: bytes) -> bool:
        return self._in_bytes.search(data) is not None

    def spans(self, text: str) -> list[tuple[int, int]]:
        spans = []
        for match in self._in_text.finditer(text):
            start, end = match.span()
            if match[0] in self._known or not _is_inside_a_word(text, start):
                spans.append((start, end))
            else:
                # A real one may lie within what is passed over.
                inner = self._in_text.finditer(text[start + 1 : end])
                spans += [(start + 1 + found.start(), start + 1 + found.end()) for found in inner]
        return spans

    def text(self, text: str) -> str:
        edges = [0, *(edge for span in self.spans(text) for edge in span), len(text)]
        return REDACTED.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    def line(self, line: bytes) -> bytes:
        """Redact a line. A line that was JSON stays JSON, and one with no secret stays as it is."""
        if not self.finds(line):
            return line
        try:
            return msgspec.json.encode(self._json(msgspec.json.decode(line)))
        except UNREADABLE:
            redacted: bytes = self._in_bytes.sub(REDACTED.encode(), line)
            return redacted

    def mask(self, data: bytes) -> bytes:
        """Overwrite each secret with as many asterisks."""
        masked: bytes = self._in_bytes.sub(lambda found: b"*" * len(found[0]), data)
        return masked

    def value(self, value: T) -> T:
        """Return a record with its strings redacted; the very same object if it has no secret."""
        line = msgspec.json.encode(value)
        try:
            return msgspec.json.decode(self.line(line), type=type(value)) if self.finds(line) else value
        except msgspec.ValidationError as error:
            detail = "A secret is one of the API's own words, so it cannot be redacted."
            raise TurnkeeperError.of("invalid_request", detail) from error

    def _json(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self._json(item) for item in value]
        if isinstance(value, dict):
            return {self.text(name): self._json(item) for name, item in value.items()}
        return value

    def _may_begin(self, secret: str, text: str, at: int) -> bool:
        before = text[max(at - _CONTEXT, 0) : at]
        return secret.startswith(text[at:]) and (
            secret in self._known or not _is_inside_a_word(before + secret, len(before))
        )

    def unfinished_from(self, text: str) -> int:
        """Return where the longest ending that could begin a secret starts; `len(text)` if there is none."""
        window = max(len(text) - _LONGEST_KEY, 0)
        shaped = _UNFINISHED_KEY.search(text[window:])
        start: int = window + shaped.start() if shaped else len(text)
        if _is_inside_a_word(text, start):
            later = _UNFINISHED_KEY.search(text[start + 1 :])
            start = start + 1 + later.start() if later else len(text)
        for secret in self._beginnings:
            at = text.find(secret[0], max(len(text) - len(secret) + 1, 0), start)
            while at != -1 and not self._may_begin(secret, text, at):
                at = text.find(secret[0], at + 1, start)
            if at != -1:
                start = at
        return start
