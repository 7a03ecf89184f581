"""Leaves out of Markdown what its page does not show, since whoever vouched for it has not read that.

The text is escaped and its HTML is not, and one parser reads the whole. So a comment, an attribute or an
element that spans several blocks hides them here as it does on the page.
"""

import re
from collections.abc import Collection
from html import escape
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from turnkeeper.formatting import fence

# Characters of no width, and the tags and variation selectors that can spell out a whole text.
_INVISIBLE = re.compile(r"[\u200b\u2060-\u2064\ufeff\U000e0000-\U000e0fff]")
_FOOTNOTE = re.compile(r"\[\^[^\]\n]+\]:")
# Those of the quotations, list items and heading that a line begins with.
_MARKERS = re.compile(r"(?:[ \t]*(?:>|(?:[*+-]|\d+[.)]|#+)[ \t]))*[ \t]*")
_SEPARATORS = {"br": "\n", "tr": "\n", "td": " ", "th": " "}


def _skip_footnote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Pass over a footnote, which a page shows only if the text refers to it."""
    if not _FOOTNOTE.match(state.src, state.bMarks[start] + state.tShift[start]):
        return False
    if not silent:
        line = start + 1
        while line < end and (
            state.isEmpty(line) or not state.isEmpty(line - 1) or state.sCount[line] - state.blkIndent >= 4
        ):
            line += 1
        state.line = line
    return True


_PARSER = MarkdownIt("commonmark").enable("table")
_PARSER.block.ruler.before("reference", "footnote", _skip_footnote, {"alt": ["paragraph", "reference"]})


def drop_invisible(text: str) -> str:
    return _INVISIBLE.sub("", text)


def drop_hidden(markdown: str, hiding_tags: Collection[str]) -> str:
    """Return the blocks that are shown. One that hides nothing stays as it was written."""
    lines = re.split(r"\r\n?|\n", markdown)
    shown: list[str] = []
    end = 0
    in_row = False
    # A link's definition has no token, nor has a cell beyond a table's last column.
    for token in _PARSER.parse(markdown):
        if token.type in ("tr_open", "tr_close"):
            in_row = token.type == "tr_open"
        if token.type == "tbody_open":
            # The line under the heading row.
            end += 1
        elif in_row and token.type == "inline":
            shown[-1] += f" {_show_inline(token)} |"
        elif token.map and token.type in ("inline", "tr_open", "fence", "code_block", "html_block"):
            if shown and token.map[0] > end:
                shown.append("")
            end = token.map[1]
            shown.append("|" if in_row else _show_block(token, "\n".join(lines[slice(*token.map)])))
    return drop_invisible(_TextReader(hiding_tags).read("\n".join(shown)))


def _show_block(token: Token, source: str) -> str:
    if token.type == "fence":
        language = token.info.strip()
        return escape(fence(token.content, language if language.isalnum() else ""))
    if token.type == "html_block":
        return token.content.rstrip()
    if any(
        part.type in ("html_inline", "image", "link_open") or _INVISIBLE.search(part.content)
        for part in token.children or []
    ):
        markers = _MARKERS.match(source)
        assert markers
        return escape(markers[0]) + _show_inline(token)
    return escape(source)


def _show_inline(token: Token) -> str:
    """Return the text, with the addresses of links and images, but not their titles or alternative texts."""
    pieces = []
    for part in token.children or []:
        if part.type == "html_inline":
            pieces.append(part.content)
        elif part.type == "text":
            pieces.append(escape(part.content))
        elif part.type == "code_inline":
            pieces.append(escape(f"{part.markup}{part.content}{part.markup}"))
        elif part.type in ("softbreak", "hardbreak"):
            pieces.append("\n")
        elif part.markup != "autolink" and (address := part.attrGet("href") or part.attrGet("src")):
            pieces.append(escape(f"<{address}> "))
    return "".join(pieces)


class _TextReader(HTMLParser):
    def __init__(self, hiding_tags: Collection[str]) -> None:
        super().__init__()
        self._hiding_tags = hiding_tags
        self._open: list[str] = []
        self._pieces: list[str] = []

    def read(self, html: str) -> str:
        # It is not closed, since that would give out an unfinished comment as text.
        self.feed(f"{html}<br>")
        return "".join(self._pieces).rstrip()

    def set_cdata_mode(self, *_: object, **__: object) -> None:
        """Read on as usual after `<script>` and its like, which a forge shows as text."""

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in self._hiding_tags:
            self._open.append(tag)
        self.handle_data(_SEPARATORS.get(tag, ""))

    # In HTML, `<object/>` opens the element too.
    handle_startendtag = handle_starttag

    def handle_endtag(self, tag: str) -> None:
        if self._open[-1:] == [tag]:
            self._open.pop()

    def handle_data(self, data: str) -> None:
        if not self._open:
            self._pieces.append(data)
