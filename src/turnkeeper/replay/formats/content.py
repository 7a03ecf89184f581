"""Text, names and token counts, as Codex's older formats have them."""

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


def extract_text(content: object) -> str:
    """Return the text of a string, of a content part, or of a list of parts. Images have none."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(extract_text, content)))
    if isinstance(content, dict):
        return extract_text(content.get("text") or content.get("content"))
    return ""


def to_camel_case(name: str) -> str:
    """Return a name from a rollout or from `codex exec`, as the app-server spells it."""
    first, *rest = name.split("_")
    return first[:1].lower() + first[1:] + "".join(word.capitalize() for word in rest)
