"""The start of a workspace's file, as highlighted lines."""

import codecs
from dataclasses import dataclass
from typing import IO

from markupsafe import Markup

from turnkeeper.server.console.markup import find_lexer_for_path, highlight

MAX_BYTES = 1 << 20
MAX_LINES = 5000


@dataclass(frozen=True)
class Preview:
    lines: list[Markup]
    is_cut: bool


def read_preview(file: IO[bytes], path: str) -> Preview | None:
    """Read a file and close it. None if it is binary. It blocks."""
    with file:
        start = file.read(MAX_BYTES)
        has_more = bool(file.read(1))
    if b"\0" in start:
        return None
    # This decoder holds back a character that the limit has cut in two.
    text = codecs.getincrementaldecoder("utf-8-sig")("replace").decode(start, final=not has_more)
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    return Preview(
        highlight(lines[:MAX_LINES], find_lexer_for_path(path)), has_more or len(lines) > MAX_LINES
    )
