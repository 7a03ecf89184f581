"""File operations that several layers need."""

import fcntl
import filecmp
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

# For what runs outside the sandbox. A caller's PATH may lead through any session's workspace.
SYSTEM_PATH = os.pathsep.join(
    (
        *("/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin", "/opt/local/bin"),
        *("/run/current-system/sw/bin", "/nix/var/nix/profiles/default/bin"),
    )
)
# The same on macOS, where it is RENAME_SWAP.
_RENAME_EXCHANGE = 2


def flush(descriptor: int) -> None:
    """Flush an open file to the disk. On macOS, `fsync` leaves it in the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        # Some network file systems refuse it.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, *, durable: bool = True, backup: bool = False) -> Iterator[IO[bytes]]:
    """Yield a draft of mode 0600 that takes the path's place once it is whole.

    A link there is not followed.
    """
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
        try:
            yield draft
            draft.flush()
            if durable:
                flush(draft.fileno())
            if backup and path.is_file() and path.stat().st_size and not filecmp.cmp(path, draft.name, False):
                path.rename(next_backup(path))
            os.replace(draft.name, path)
        except BaseException:
            os.unlink(draft.name)
            raise
    if durable:
        sync(path.parent)


def exchange(folder: int, first: str, second: str) -> bool:
    """Swap two names in an open folder at once. False where the system or the file system cannot."""
    import ctypes

    swap = getattr(ctypes.CDLL(None), "renameatx_np" if sys.platform == "darwin" else "renameat2", None)
    return (
        swap is not None
        and swap(folder, os.fsencode(first), folder, os.fsencode(second), _RENAME_EXCHANGE) == 0
    )


def next_backup(path: Path) -> Path:
    """Return the first free name of the form `NAME.~1~`, as `cp --backup=numbered` has it."""
    names = (path.with_name(f"{path.name}.~{number}~") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def write_private(path: Path, data: bytes, *, durable: bool = True) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path, durable=durable) as file:
        file.write(data)


def remove_tree(path: Path) -> None:
    """Remove a folder if it is there, read-only parts included. Links are removed, never followed."""
    if path.is_symlink():
        path.unlink()
        return
    try:
        shutil.rmtree(path, ignore_errors=True)
    except RecursionError:
        # A command can nest folders more deeply than Python recurses.
        import subprocess

        subprocess.run(["rm", "-rf", "--", path], env={"PATH": SYSTEM_PATH}, capture_output=True)
    while path.exists():
        # Another thread may be removing it too.
        with suppress(FileNotFoundError):
            make_removable(path)
            shutil.rmtree(path)


def make_removable(path: Path) -> None:
    """Give us full access to a folder of ours, and to each folder in it."""
    path.chmod(path.stat().st_mode | 0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(folder.stat().st_mode | 0o700)
