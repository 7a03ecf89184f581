"""Text, wherever Codex's formats nest it."""

from functools import lru_cache


def text_in(content: object) -> str:
    """The text of a string, of a content part, or of a list of parts. Images have none."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_in, content)))
    if isinstance(content, dict):
        return text_in(content.get("text") or content.get("content"))
    return content if isinstance(content, str) else ""


@lru_cache(maxsize=256)
def camel(name: str) -> str:
    """A name from a rollout or from `codex exec`, as the app-server spells it."""
    first, *rest = name.split("_")
    return first[:1].lower() + first[1:] + "".join(word.capitalize() for word in rest)
