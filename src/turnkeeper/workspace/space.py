"""Keeps what the server writes for a caller from filling a disk."""

import errno
import os
import shutil
from pathlib import Path
from typing import IO

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.formatting import format_size
from turnkeeper.workspace.objects import CHUNK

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


def copy_keeping_holes(source: IO[bytes], target: IO[bytes]) -> None:
    """Copy into an empty file. A sparse file passes `max_disk` at any size, so its copy must stay sparse."""
    descriptor = source.fileno()
    size = os.fstat(descriptor).st_size
    position = 0
    while position < size:
        try:
            position = os.lseek(descriptor, position, os.SEEK_DATA)
        except OSError as error:
            # Only a hole is left.
            if error.errno == errno.ENXIO:
                break
            raise
        end = os.lseek(descriptor, position, os.SEEK_HOLE)
        target.seek(position)
        while chunk := os.pread(descriptor, min(CHUNK, end - position), position):
            position += target.write(chunk)
    target.truncate(size)
