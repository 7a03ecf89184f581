"""Disk space that is set aside, since freeing space must itself write to the journal and the trash."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RESERVE_BYTES = 1 << 20


def keep_reserve(data_folder: Path) -> None:
    """Set the space aside, if there is room to spare."""
    reserve = data_folder / "reserve"
    with contextlib.suppress(OSError):
        if not reserve.exists() and shutil.disk_usage(data_folder).free > 2 * RESERVE_BYTES:
            # Random, so that a compressing file system really gives it the room.
            reserve.write_bytes(os.urandom(RESERVE_BYTES))


@contextmanager
def using_reserve(data_folder: Path) -> Iterator[None]:
    """Give the space up while the disk is full, to work that frees more."""
    if shutil.disk_usage(data_folder).free < RESERVE_BYTES:
        (data_folder / "reserve").unlink(missing_ok=True)
    try:
        yield
    finally:
        keep_reserve(data_folder)
