"""Helps to build a turn's input."""

import base64
import os
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.sessions import ImagePart

_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def image(path: str | os.PathLike[str]) -> ImagePart:
    file = Path(path)
    if file.suffix.lower() not in _TYPES:
        raise TurnkeeperError.of("invalid_request", f"{file} is not a PNG, JPEG, GIF or WebP image.")
    return ImagePart(
        url=f"data:image/{_TYPES[file.suffix.lower()]};base64,{base64.b64encode(file.read_bytes()).decode()}"
    )
