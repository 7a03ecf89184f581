"""Leaves out of Markdown what its page does not show, since whoever vouched for it has not read that."""

import re
from collections.abc import Sequence
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from markdown_it.token import Token

from turnkeeper.formatting import fence

# Characters of no width, and the tags and variation selectors that can spell out a whole text.
_INVISIBLE = re.compile(r"[\u200b\u2060-\u2064\ufeff\U000e0000-\U000e0fff]")
_PARSER = MarkdownIt("commonmark")


def drop_invisible(text: str) -> str:
    return _INVISIBLE.sub("", text)


def drop_hidden(markdown: str) -> str:
    """Return the blocks that are shown. One that hides nothing stays as it was written."""
    lines = re.split(r"\r\n?|\n", markdown)
    shown: list[str] = []
    end = 0
    # A link's definition has no token, and so is left out.
    for token in _PARSER.parse(markdown):
        if token.map and token.type in ("inline", "fence", "code_block", "html_block"):
            if shown and token.map[0] > end:
                shown.append("")
            end = token.map[1]
            shown.append(_show_block(token, "\n".join(lines[slice(*token.map)])))
    return drop_invisible("\n".join(shown))


def _show_block(token: Token, source: str) -> str:
    if token.type == "fence":
        return fence(token.content, token.info if token.info.isalnum() else "")
    if token.type == "html_block":
        return _TextReader.read(token.content)
    parts = token.children or []
    if any(
        part.type in ("html_inline", "image", "link_open") or _INVISIBLE.search(part.content)
        for part in parts
    ):
        return _show_inline(parts)
    return source


def _show_inline(parts: Sequence[Token]) -> str:
    """Return the text, with the addresses of links and images, but not their titles or alternative texts."""
    pieces = []
    for part in parts:
        if part.type == "text":
            pieces.append(part.content)
        elif part.type == "code_inline":
            pieces.append(f"{part.markup}{part.content}{part.markup}")
        elif part.type in ("softbreak", "hardbreak"):
            pieces.append("\n")
        elif address := part.attrGet("href") or part.attrGet("src"):
            pieces.append(f"<{address}> ")
    return "".join(pieces)


class _TextReader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[str] = []

    @classmethod
    def read(cls, html: str) -> str:
        reader = cls()
        # It is not closed, since that would give out an unfinished comment as text.
        reader.feed(f"{html}<br>")
        return "".join(reader._pieces).strip()

    def handle_data(self, data: str) -> None:
        self._pieces.append(data)
