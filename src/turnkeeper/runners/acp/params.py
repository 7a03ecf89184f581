"""Turns what a caller asked for into the content of an ACP prompt."""

from collections.abc import Sequence

import msgspec

from turnkeeper.api.sessions import Input, NewTurn, TextPart, parts_of

_NOTES = (
    "<turnkeeper-notes>\nThese are from the program that runs you, not from the user.\n\n"
    "{}\n</turnkeeper-notes>\n\n"
)
_SCHEMA = "\n\nYour last message must be only JSON, with no code fence, that fits this JSON Schema: {}"


def to_blocks(input: Input) -> list[dict[str, str]]:
    return [
        {"type": "text", "text": part.text} if isinstance(part, TextPart) else _to_image(part.url)
        for part in parts_of(input)
    ]


def build_prompt(request: NewTurn, notes: Sequence[str]) -> list[dict[str, str]]:
    """Return a turn's prompt. ACP has no other place for notes, or for a schema."""
    blocks = to_blocks(request.input)
    if notes:
        blocks = to_blocks(_NOTES.format("\n\n".join(notes))) + blocks
    if request.output_schema is not None:
        blocks += to_blocks(_SCHEMA.format(msgspec.json.encode(request.output_schema).decode()))
    return blocks


def _to_image(url: str) -> dict[str, str]:
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "mimeType": media_type, "data": data}
