"""Finds the images that Codex left out of a thread, and removes those that the provider rejected."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.api.events import format_timestamp
from turnkeeper.codex.rollouts import Envelope, is_written_since, list_rollout_names
from turnkeeper.files import sync

# A quote inside a JSON string is escaped, so no text can pass for these.
_IMAGE = re.compile(rb'\{"type":"input_image"[^{}]*\}')
_OMISSION = re.compile(rb'\{"type":"input_text","text":"image content omitted (because [^"\\]*)"\}')
# Shorter than the smallest image.
_REMOVED = b'{"type":"input_text","text":"[rejected image]"}'


def list_omissions(rollouts: Path, since: float) -> list[str]:
    """List why Codex put text in the place of an image, once for each that it has since then."""
    return [
        reason.decode()
        for path in _list_written(rollouts, since)
        for line in _read_lines(path)
        if (reasons := _OMISSION.findall(line)) and _is_item_since(line, since)
        for reason in reasons
    ]


def remove_images(rollouts: Path, since: float) -> bool:
    """Replace the images that were added since then with a note, and return whether there were any.

    No Codex may have the rollouts open. Each line keeps its length: a fork names a byte offset in its parent.
    """
    found = False
    for path in _list_written(rollouts, since):
        if not any(_has_image_since(line, since) for line in _read_lines(path)):
            continue
        found = True
        draft = path.with_name(f".{path.stem}.draft")
        with draft.open("wb") as new:
            for line in _read_lines(path):
                new.write(_IMAGE.sub(_replace_image, line) if _has_image_since(line, since) else line)
        draft.chmod(0o600)
        sync(draft)
        os.replace(draft, path)
    return found


def _replace_image(image: re.Match[bytes]) -> bytes:
    return _REMOVED.ljust(len(image[0])) if len(image[0]) >= len(_REMOVED) else image[0]


def _list_written(rollouts: Path, since: float) -> list[Path]:
    paths = (rollouts / name for name in list_rollout_names(rollouts))
    return [path for path in paths if is_written_since(path.stat(), since)]


def _read_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as rollout:
        yield from rollout


def _has_image_since(line: bytes, since: float) -> bool:
    return bool(_IMAGE.search(line)) and _is_item_since(line, since)


def _is_item_since(line: bytes, since: float) -> bool:
    """Return whether a line was written since then, and has something that is sent to the model."""
    try:
        envelope = msgspec.json.decode(line, type=Envelope)
    except UNREADABLE:
        return False
    is_recent = str(envelope.timestamp or "") >= format_timestamp(since)
    return is_recent and envelope.type in ("response_item", "compacted")
