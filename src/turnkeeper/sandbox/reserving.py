"""Holds a missing name in a writable folder with an empty folder, since only what exists can be read-only.

Git does not see an empty folder. Several sandboxes may rely on one, and removing it would take their mounts
away. So each keeps a shared lock on it, and the last one removes it.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError

# Marks a folder as ours, until something is put in it.
_NEVER_USED = 0
_LOCK_SECONDS = 2


def is_vacant(path: Path) -> bool:
    """Tell whether nothing is at this path, or only an empty folder."""
    try:
        return not path.is_symlink() and not os.listdir(path)
    except OSError:
        return not os.path.lexists(path)


@contextlib.contextmanager
def reserving(paths: Iterable[Path]) -> Iterator[list[int]]:
    """Reserve those that are missing. Yield the locks, which last as long as any process has them open."""
    with contextlib.ExitStack() as stack:
        locks = []
        for path in paths:
            if (lock := _reserve(path)) is not None:
                stack.callback(os.close, lock)
                locks.append(lock)
        yield locks


def release(path: Path) -> None:
    """Remove a reserved folder, unless it has been used or a sandbox still relies on it."""
    with contextlib.suppress(OSError):
        lock = _open(path)
        try:
            if os.fstat(lock).st_mtime == _NEVER_USED:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.rmdir()
        finally:
            os.close(lock)


def _reserve(path: Path) -> int | None:
    deadline = time.monotonic() + _LOCK_SECONDS
    # Another session may be releasing it at this moment.
    while time.monotonic() < deadline:
        if not (is_vacant(path) and path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            return None
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                os.utime(path, (_NEVER_USED, _NEVER_USED), follow_symlinks=False)
            undo.callback(os.close, lock := _open(path))
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(lock), path.lstat()):
                undo.pop_all()
                return lock
        time.sleep(0.01)
    detail = f"The folder {path} cannot be made and locked, so the agent could not be kept from writing it."
    raise TurnkeeperError.of("sandbox_unavailable", detail, hint="Use `--worktree`.")


def _open(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
