"""Turns untrusted text into HTML in which it is still only text."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import lexers, token
from pygments.lexer import Lexer

from turnkeeper.formatting import escape_controls

# Lexers are regular expressions, and one that backtracks holds up the whole server. So untrusted text
# reaches only a few well-worn ones, and only in small pieces.
LANGUAGES = {
    *("bash", "c", "cpp", "csharp", "css", "diff", "docker", "go", "html", "java", "javascript", "json"),
    *("jsx", "kotlin", "make", "php", "python", "ruby", "rust", "sql", "swift", "toml", "tsx"),
    *("typescript", "yaml"),
}
MAX_LEXED = 20_000
MAX_LEXED_LINE = 400
MAX_MARKDOWN = 40_000
MAX_TABLE_CELLS = 20_000

_WEB_LINK = re.compile(r"(https?://|mailto:)", re.IGNORECASE)
# The first that fits counts. Other tokens get no element, to spare the browser the work.
_COLOURS = {
    "comment": (token.Comment,),
    "keyword": (token.Keyword, token.Operator.Word),
    "string": (token.String, token.Generic.Inserted),
    "constant": (token.Number, token.Name.Constant, token.Name.Decorator),
    "name": (token.Name.Function, token.Name.Class, token.Name.Builtin, token.Name.Tag, token.Name.Attribute),
    "bad": (token.Generic.Deleted,),
}


def _lexer_names() -> dict[str, str]:
    """Map each alias (`py`) and each pattern of file names (`*.py`) to a lexer."""
    return {
        key: aliases[0]
        for _, aliases, patterns, _ in lexers.get_all_lexers(plugins=False)
        if aliases and aliases[0] in LANGUAGES
        for key in (*aliases, *patterns)
    }


def _find_lexer(*keys: str) -> Lexer | None:
    name = next(filter(None, map(_lexer_names().get, keys)), None)
    return lexers.get_lexer_by_name(name, stripnl=False) if name else None


def find_lexer_for_path(path: str) -> Lexer | None:
    file = PurePosixPath(path)
    return _find_lexer(f"*{file.suffix}", file.name)


@cache
def _colour(kind: Any) -> str | None:
    return next((name for name, kinds in _COLOURS.items() if any(kind in wide for wide in kinds)), None)


def _colourize(colour: str | None, text: str) -> str:
    """Wrap text in a colour. No element spans two lines."""
    lines = str(escape(text)).split("\n")
    return "\n".join(f'<span class="{colour}">{line}</span>' if colour and line else line for line in lines)


def highlight(lines: Sequence[str], lexer: Lexer | None) -> list[Markup]:
    """Return one piece of HTML for each line."""
    lines = list(map(escape_controls, lines))
    sizes = list(map(len, lines))
    if lexer and lines and sum(sizes) <= MAX_LEXED and max(sizes) <= MAX_LEXED_LINE:
        tokens = lexer.get_tokens("\n".join(lines) + "\n")
        coloured = "".join(_colourize(_colour(kind), text) for kind, text in tokens).split("\n")[:-1]
        # A few lexers add or drop lines.
        if len(coloured) == len(lines):
            return list(map(Markup, coloured))
    return list(map(escape, lines))


def code(text: str, language: str) -> Markup:
    return Markup("\n").join(highlight(text.removesuffix("\n").split("\n"), _find_lexer(language.lower())))


def _link_open(self: RendererHTML, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    target = str(tokens[index].attrs["href"])
    if _WEB_LINK.match(target):
        return f'<a href="{escape(target)}" rel="noreferrer" target="_blank">'
    # Codex links to files by their paths, which mean nothing on this site.
    return f'<a title="{escape(target)}">'


def _cell_open(self: RendererHTML, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    # The content security policy forbids the `style` that aligns a column.
    if style := tokens[index].attrs.pop("style", None):
        tokens[index].attrs["class"] = str(style).replace("text-align:", "align-")
    return self.renderToken(tokens, index, options, env)


# A link's definition would be hidden from the reader, and would be copied into each of its uses.
_markdown = MarkdownIt(
    "js-default",
    {"html": False, "breaks": True, "highlight": lambda text, language, _: str(code(text, language))},
).disable(["image", "reference"])
_markdown.add_render_rule("link_open", _link_open)
_markdown.add_render_rule("th_open", _cell_open)
_markdown.add_render_rule("td_open", _cell_open)


def fits_markdown(text: str) -> bool:
    """Return whether a text is small enough to render.

    A table's short rows are filled up to its widest, so a small text can spell very many cells.
    """
    if len(text) > MAX_MARKDOWN:
        return False
    paragraphs = [paragraph.split("\n") for paragraph in escape_controls(text).split("\n\n")]
    return sum(len(rows) * max(row.count("|") for row in rows) for rows in paragraphs) <= MAX_TABLE_CELLS


def markdown(text: str) -> Markup:
    """Render Markdown, with no HTML of the text's own, no image, and no link but to the web."""
    return Markup(_markdown.render(escape_controls(text)))
