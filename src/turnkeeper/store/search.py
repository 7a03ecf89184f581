"""Matches sessions by the words that a list shows of them.

The text is folded here and stored that way, since SQLite knows the case of ASCII letters only, and
PostgreSQL's knowledge depends on its locale.
"""

import unicodedata

from sqlalchemy import ColumnElement

from turnkeeper.store.tables import sessions

PROMPT_CHARACTERS = 200


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")


def fold_names(name: str | None, id: str, owner: str | None, place: str) -> str:
    """Return a session's names, one to a line. The first is the one that a list shows."""
    return _fold("\n".join(filter(None, [name, id, owner, place])))


def fold_prompt(prompt: str) -> str:
    return _fold(prompt[:PROMPT_CHARACTERS])


def match_words(search: str) -> list[ColumnElement[bool]]:
    text = sessions.c.search_names + "\n" + sessions.c.search_prompt
    return [text.contains(word, autoescape=True) for word in _fold(search).split()]


def match_name(search: str) -> ColumnElement[bool]:
    return sessions.c.search_names.startswith(f"{_fold(search).strip()}\n", autoescape=True)
