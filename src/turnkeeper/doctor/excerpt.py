"""Cuts an error down to what a stranger may see. It can quote anything, so only plain words are let in."""

import re
from collections.abc import Iterable
from itertools import groupby

import msgspec

from turnkeeper.api.errors import UNREADABLE

MAX_WORDS = 40
REMOVED = "[…]"
# So many words in a row that the session also has are taken for a quotation.
ECHO_WORDS = 3

_QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"?|'[^']*'?|`[^`]*`?|\{.*)""")
_PLAIN = re.compile(r"(?!org-|user-|proj_|acct_)(?:[A-Za-z][a-z'_-]{0,29}|[A-Z]{2,7}|\d{1,4})")
_PUNCTUATION = ".,:;!?()"


class _Message(msgspec.Struct):
    message: str


class _ProviderBody(msgspec.Struct):
    error: _Message


def _unwrap_message(detail: str) -> str:
    before, brace, rest = detail.partition("{")
    try:
        return before + msgspec.json.decode(brace + rest, type=_ProviderBody).error.message
    except UNREADABLE:
        return detail


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


class Excerpt:
    """An error's text, with all but plain words hidden."""

    def __init__(self, detail: str, names: Iterable[str]) -> None:
        """`names` are those of the account, the machine and the like, which look like ordinary words."""
        line = _unwrap_message(detail).strip().partition("\n")[0]
        self._tokens = _QUOTED.sub(f" {REMOVED} ", line).split()[:MAX_WORDS]
        self._bare = [" ".join(_words(token)) for token in self._tokens]
        private = {" ".join(_words(name)) for name in names}
        self._hidden = {
            index
            for index, token in enumerate(self._tokens)
            if not _PLAIN.fullmatch(token.strip(_PUNCTUATION)) or self._bare[index] in private
        }

    def hide_echoes_of(self, content: str) -> None:
        words = _words(content)
        text = f" {' '.join(words)} "
        length = min(ECHO_WORDS, len(words))
        for start, bare in enumerate(self._bare):
            # An identifier is several words by itself.
            for end in (start + length, start + 1) if " " in bare else (start + length,):
                if end <= len(self._bare) and f" {' '.join(self._bare[start:end])} " in text:
                    self._hidden.update(range(start, end))

    def __str__(self) -> str:
        runs = groupby(enumerate(self._tokens), lambda entry: entry[0] in self._hidden)
        return " ".join(REMOVED if hidden else " ".join(token for _, token in run) for hidden, run in runs)
