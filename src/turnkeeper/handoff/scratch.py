"""Private folders for work in progress, in the data folder, where no session's commands can read."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import psutil

from turnkeeper.codex.process import discard_homes
from turnkeeper.files import remove_tree, write_private
from turnkeeper.ids import new_id
from turnkeeper.settings import Settings

# Longer than any wait and check together.
KEPT_SECONDS = 3 * 86_400
# The id of the process that is at work in a folder. An upload that waits for its resume has none.
_WORKER = "pid"


def scratch_root(settings: Settings) -> Path:
    return settings.home / "handoffs"


def new_scratch(settings: Settings) -> Path:
    root = scratch_root(settings)
    for folder in (settings.home, root):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old in filter(is_abandoned, root.iterdir()):
        with contextlib.suppress(FileNotFoundError):
            discard_scratch(old)
    (folder := root / new_id("hof")).mkdir(mode=0o700)
    claim(folder)
    return folder


def claim(folder: Path) -> None:
    write_private(folder / _WORKER, b"%d" % os.getpid(), durable=False)


def release(folder: Path) -> None:
    (folder / _WORKER).unlink()


def is_abandoned(folder: Path) -> bool:
    """Return whether a scratch folder's process was killed, or nobody has come for it."""
    with contextlib.suppress(OSError, ValueError):
        expired = os.lstat(folder).st_mtime < time.time() - KEPT_SECONDS
        return expired or not psutil.pid_exists(int((folder / _WORKER).read_bytes()))
    return False


def end_check(folder: Path) -> None:
    discard_homes(list((folder / "homes").glob("*")))


def discard_scratch(folder: Path) -> None:
    """Remove a scratch folder, and end a check that still runs there."""
    end_check(folder)
    remove_tree(folder)


@contextlib.contextmanager
def open_scratch(settings: Settings) -> Iterator[Path]:
    """Yield a scratch folder in the data folder. Every session could read one in /tmp."""
    folder = new_scratch(settings)
    try:
        yield folder
    finally:
        discard_scratch(folder)


@contextlib.asynccontextmanager
async def discard_afterwards(folder: Path) -> AsyncIterator[Path]:
    try:
        yield folder
    except BaseException:
        # Not on a thread: a server that is leaving would cancel that too.
        discard_scratch(folder)
        raise
    await asyncio.to_thread(discard_scratch, folder)
