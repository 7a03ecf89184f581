"""Message patterns, such as `[please] (set|turn) {port} to {value}`.

A pattern and a message are cut into the same tokens, so spacing and case do not matter. Every token
of the message must be accounted for, which is why a "not" or a quotation mark spoils a match.
"""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import re2

from turnkeeper.actions.declaration import Parameter, Scalar
from turnkeeper.actions.parameters import compile_regex
from turnkeeper.actions.templates import to_text

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words: each character is a token.
# So is each Hangul syllable, since Korean joins its particles to a value.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
)
_LETTER = rf"[^\W{_UNSPACED}]"
_TOKEN = re.compile(rf"(?:-(?=[0-9]))?{_LETTER}+(?:[.:/@+-]{_LETTER}+)*|\S")
_PIECE = re.compile(r".{0,127}\s|.{1,128}", re.DOTALL)
_SYNTAX = re.compile(r"(\{\w+\}|[][()|])")
# As in `M{size}` and `light[s]`, which the one token of a message could never match.
_GLUED = re.compile(rf"{_LETTER}\{{|\}}{_LETTER}|\}}[.:/@+-]?\{{|{_LETTER}[][()]+{_LETTER}")
_OPERATORS = {"(": "(?:", "[": "(?:", ")": ")", "]": ")?", "|": "|"}
# Not NFKC, which would read 1² as 12.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_FULL_STOPS = ".!。।"
_FREE_VALUES = {
    "integer": r"-?[0-9]{1,18} ",
    "number": r"-?[0-9]{1,18}(?:\.[0-9]{1,18})? ",
    "string": r"[A-Za-z0-9][!-~]* ",
}


def normalize(text: str) -> str:
    """Normalize Unicode, in pieces: composing takes quadratic time on a long run of combining marks."""
    return "".join(unicodedata.normalize("NFC", piece) for piece in _PIECE.findall(text)).translate(
        _FULL_WIDTH
    )


def tokenize(text: str) -> str:
    """Return the text's tokens, each followed by one space."""
    return "".join(f"{token} " for token in _TOKEN.findall(normalize(text)))


def tokenize_sentence(text: str) -> str:
    """Tokenize without a closing full stop. A question mark stays: a question is not a command."""
    return tokenize(normalize(text).rstrip().rstrip(_FULL_STOPS))


def _pairs_up(pattern: str) -> bool:
    unclosed: list[str] = []
    for bracket in re.findall(r"[][()]", pattern):
        if bracket in "([":
            unclosed.append(bracket)
        elif not unclosed or unclosed.pop() + bracket not in ("()", "[]"):
            return False
    return not unclosed


class Slot:
    """The ways in which a message can give one parameter."""

    def __init__(self, parameter: Parameter) -> None:
        listed = parameter.enum or ([True, False] if parameter.type == "boolean" else [])
        sayings = {**{to_text(value): value for value in listed}, **parameter.words}
        self._type = parameter.type
        self._exact = {tokenize(saying): value for saying, value in sayings.items()}
        self._any_case = {saying.casefold(): value for saying, value in self._exact.items()}
        self.takes_any_word = parameter.type == "string" and not listed
        free = [] if listed else [_FREE_VALUES[parameter.type]]
        self.source = "|".join([*map(re2.escape, self._exact), *free])

    def value(self, said: str) -> Scalar:
        known = self._exact.get(said, self._any_case.get(said.casefold()))
        if known is not None:
            return known
        if self._type == "string":
            return said.rstrip()
        return float(said) if "." in said else int(said)

    def is_mentioned(self, tokens: str) -> bool:
        return not self.takes_any_word and bool(
            compile_regex(f"(?:^| )(?:{self.source})", any_case=True).search(tokens)
        )


class Phrase:
    """A compiled message pattern, which reads an action's parameters from a message."""

    def __init__(self, pattern: str, parameters: Mapping[str, Parameter]) -> None:
        self._slots: list[tuple[str, Slot]] = []
        if _GLUED.search(pattern):
            raise ValueError(f"in {pattern!r}, a placeholder or a bracket must take in a whole word")
        if not _pairs_up(pattern):
            raise ValueError(f"the brackets in {pattern!r} do not pair up")
        pieces = list(filter(str.strip, _SYNTAX.split(pattern.strip().rstrip(_FULL_STOPS))))
        source = "".join(self._source(piece, pattern, parameters) for piece in pieces)
        self._regex = compile_regex(source, any_case=True)
        if self._can_begin_with_any_word(pieces):
            raise ValueError(f"{pattern!r} can begin with any word, even a negation; give it an `enum`")
        given = {name for name, _ in self._slots}
        if missing := [name for name, value in parameters.items() if value.required and name not in given]:
            raise ValueError(f"{pattern!r} does not give {', '.join(missing)}")

    def _source(self, piece: str, pattern: str, parameters: Mapping[str, Parameter]) -> str:
        if piece in _OPERATORS:
            return _OPERATORS[piece]
        if not _SYNTAX.fullmatch(piece):
            return str(re2.escape(tokenize(piece)))
        name = piece[1:-1]
        if name not in parameters:
            raise ValueError(f"{piece} in {pattern!r} is not a parameter")
        self._slots.append((name, slot := Slot(parameters[name])))
        return f"({slot.source})"

    def _can_begin_with_any_word(self, pieces: list[str]) -> bool:
        """Return whether a free placeholder can come first.

        `{name} restart` would take "never restart" for a command.
        """
        free = {f"{{{name}}}" for name, slot in self._slots if slot.takes_any_word}
        # Only a free word takes the probe's one character, and the other pieces fit only after it.
        shape = (_OPERATORS.get(piece, "(?:w|$)" if piece in free else "$") for piece in pieces)
        return compile_regex("".join(shape)).fullmatch("w") is not None

    def match(self, tokens: str) -> dict[str, Any] | None:
        found = self._regex.fullmatch(tokens) if tokens else None
        if found is None:
            return None
        values: dict[str, Any] = {}
        for (name, slot), said in zip(self._slots, found.groups(), strict=True):
            if said is not None and values.setdefault(name, slot.value(said)) != slot.value(said):
                return None
        return values
