"""Checks on the folders that a caller names."""

import os
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError


def usable_folder(given: str, *, writing: bool, data_folder: Path) -> Path:
    """Check that a session may work in a folder, and return its real path."""

    def refuse(reason: str, hint: str | None = None) -> TurnkeeperError:
        return TurnkeeperError.of("workspace_invalid", f"{given!r} {reason}.", hint=hint)

    if not os.path.isabs(given):
        raise refuse("is not an absolute path", "Write the whole path, from `/`; the server expands no `~`.")
    if not os.path.isdir(given):
        raise refuse("is not a folder" if os.path.exists(given) else "does not exist")
    path = Path(given).resolve()
    if path.is_relative_to(data_folder):
        raise refuse("is inside Turnkeeper's data folder", "Work in a folder outside it.")
    if not os.access(path, os.R_OK | os.X_OK):
        raise refuse("cannot be read")
    if writing and not os.access(path, os.W_OK):
        raise refuse("cannot be written to", "Make it writable, or use --read-only.")
    return path
