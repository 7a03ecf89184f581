"""Keeps what the server writes for a caller from filling a disk."""

import shutil
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.formatting import format_size

# For the journal, without which no turn goes on. A small disk keeps a tenth.
_RESERVE = 1 << 30


def require_space(folder: Path, size: int) -> None:
    """Refuse to write so many bytes in a folder if that would leave its disk nearly full."""
    total, _, free = shutil.disk_usage(folder)
    reserve = min(_RESERVE, total // 10)
    if free - size < reserve:
        detail = (
            f"Writing {format_size(size)} would leave the server's disk under {format_size(reserve)} free."
        )
        raise TurnkeeperError.of("store_full", detail)
