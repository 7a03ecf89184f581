"""Reads the files of the user's own agents, which are never written."""

from pathlib import Path
from typing import Any

import msgspec


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. One that is missing or broken counts as empty, and so trusts nothing."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}
