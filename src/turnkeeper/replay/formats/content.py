"""Text, names and token counts, as Codex's older formats have them."""

from functools import lru_cache

from msgspec import Struct

from turnkeeper.journal.codex.frames import TokenCounts


class Tokens(Struct, gc=False):
    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_output_tokens: int | None = None
    total_tokens: int | None = None

    def counts(self) -> TokenCounts:
        return TokenCounts(
            self.input_tokens or 0,
            self.cached_input_tokens or 0,
            self.output_tokens or 0,
            self.reasoning_output_tokens or 0,
            self.total_tokens or 0,
        )


def text_in(content: object) -> str:
    """The text of a string, of a content part, or of a list of parts. Images have none."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_in, content)))
    if isinstance(content, dict):
        return text_in(content.get("text") or content.get("content"))
    return ""


@lru_cache(maxsize=256)
def camel(name: str) -> str:
    """A name from a rollout or from `codex exec`, as the app-server spells it."""
    first, *rest = name.split("_")
    return first[:1].lower() + first[1:] + "".join(word.capitalize() for word in rest)
