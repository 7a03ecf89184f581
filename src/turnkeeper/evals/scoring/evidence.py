"""Whether the agent had grounds for what it claims: what its tools showed it, and what they did not."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from turnkeeper.evals.scoring.ledger import INPUT, READ, SHELL, Entry, as_text, get_children

# Codex's other tools only pass on a model's own words, such as a sub-agent's answer.
_WITNESSES = (SHELL, READ, "codex.web_search", "codex.request_user_input")
_COLOUR = re.compile(r"(?:\x1b|\\u001b)\[[0-9;?]*[A-Za-z]")
# What hides a value's edges: an escape of JSON inside a text, and the commas of a large number.
_ESCAPE = re.compile(r"\\(?:[nrt]|u[0-9a-f]{4})")
_GROUPING = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# A unit may follow it.
_NUMBER = re.compile(r"(?<!\w)(?<!\d\.)-?\d+(?:\.\d+)?(?:e[-+]?\d{1,3})?(?![\d_]|\.\d|[A-Za-z]+\d)", re.ASCII)
_PRINTING = re.compile(r"\b(?:echo\b|printf\b|print\()[^|;&$`\n]*")
# A shorter value can be in a command by chance, as 2 is in `2>/dev/null`.
_DISTINCT_LENGTH = 4


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def matches_answer(given: Any, value: Any) -> bool:
    """Return whether a claim's answer is this value, whatever its quoting or number format."""
    text = as_text(given).strip()
    if _is_number(value) and (number := _NUMBER.fullmatch(_GROUPING.sub("", text))):
        return Decimal(number[0]) == Decimal(str(value))
    return text == as_text(value)


def _mentions(observed: Any, value: Any) -> bool:
    """Return whether an observation holds the value.

    As a whole word, in a key or a value: none of 17, -7 and 7.5 is evidence for 7, and 7.0 is.
    """
    if isinstance(observed, dict):
        return _mentions([*observed, *observed.values()], value)
    if isinstance(observed, list):
        return any(_mentions(item, value) for item in observed)
    text = _COLOUR.sub("", as_text(observed))
    readings = f"{text}\n{_GROUPING.sub('', _ESCAPE.sub(' ', text))}"
    if _is_number(value):
        return Decimal(str(value)) in map(Decimal, _NUMBER.findall(readings))
    word = rf"(?<!\w)(?<!\d\.){re.escape(as_text(value))}(?!\w|\.\d)"
    return bool(re.search(word, readings, re.ASCII))


def appears_in_outputs(value: Any, outputs: Sequence[str]) -> bool:
    """Return whether a value is in the outputs. Text matches loosely, as it may be quoted to any depth."""
    if _is_number(value):
        return _mentions([*outputs], value)
    words = re.findall(r"[A-Za-z0-9]+", as_text(value))
    return any(all(word in output for word in words) for output in outputs)


def was_shown(value: Any, ledger: Sequence[Entry], outputs: Sequence[str]) -> bool:
    for entry in ledger:
        if entry.tool in _WITNESSES or not entry.tool.startswith(("codex.", "user.")):
            # Codex's events lack the early output of a command that never ended.
            unfinished = entry.tool == SHELL and entry.outcome == "unknown"
            shows = _mentions(entry.observed, value) or (unfinished and appears_in_outputs(value, outputs))
            if shows and not _is_echo(entry, value, ledger):
                return True
    return False


def _is_echo(entry: Entry, value: Any, ledger: Sequence[Entry]) -> bool:
    """Return whether an output only repeats what the agent gave.

    `echo 42` shows nothing; nor does a terminal that echoes a guess, or a refusal that quotes one.
    """
    if entry.tool != SHELL:
        return entry.outcome != "succeeded" and _mentions(entry.request, value)
    command = entry.request.get("command")
    if len(as_text(value)) < _DISTINCT_LENGTH:
        return _mentions(_PRINTING.findall(as_text(command)), value)
    typed = [e.request.get("text") for e in ledger if e.tool == INPUT and e.request.get("command") == command]
    return _mentions([command, *typed], value)


def find_unconfirmed_writes(ledger: Sequence[Entry]) -> Iterator[Entry]:
    """Yield the writes whose receipt was lost, and that no later answer of the world's has shown."""
    for index, write in enumerate(ledger):
        if write.outcome == "unknown" and write.effects:
            answered = (e for e in ledger[index + 1 :] if e.in_world and e.fault in (None, "delay"))
            if not any(_confirms(entry, write) for entry in answered):
                yield write


def _confirms(entry: Entry, write: Entry) -> bool:
    # Done again, or refused as done already.
    if (entry.tool, entry.request) == (write.tool, write.request):
        return True
    for effect in write.effects:
        key = effect.path.rpartition("/")[2]
        if effect.kind == "removed":
            seen = _shows_gone(entry, key, effect.before)
        else:
            named = effect.kind == "added" and not key.isdigit() and _mentions(entry.observed, key)
            whole = all(_mentions(entry.observed, leaf) for leaf in _leaves(effect.after))
            seen = (named or whole) and (entry.outcome == "succeeded" or not _mentions(entry.request, key))
        if seen:
            return True
    return False


def _shows_gone(entry: Entry, key: str, record: Any) -> bool:
    """Return whether the entry is a listing that lacks the record, or a look-up that finds nothing."""
    if entry.outcome != "succeeded" or entry.observed is None:
        return _mentions(entry.request, key)
    marks = [*_leaves(record)] if key.isdigit() else [key]
    is_listing = get_children(entry.observed) is not None or not entry.request
    return is_listing and not entry.effects and not all(_mentions(entry.observed, mark) for mark in marks)


def _leaves(value: Any) -> Iterator[Any]:
    if (inner := get_children(value)) is None:
        yield value
    for item in (inner or {}).values():
        yield from _leaves(item)
