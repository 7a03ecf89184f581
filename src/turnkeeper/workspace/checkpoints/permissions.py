"""Tracks the permissions of a checkpoint's files, which git does not, without reading them all each time."""

import os
import shutil
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace

from turnkeeper.workspace.checkpoints.scope import Permissions
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import scratch_folder
from turnkeeper.workspace.paths import list_parent_folders

# Git compares change times by whole seconds.
_RECENT_SECONDS = 2
_CHECKSUM_BYTES = 20


@contextmanager
def watch_refresh(git: Git) -> Iterator[Callable[[], set[str]]]:
    """Yield a function that lists the files whose metadata is no longer what the index said on entry.

    `git status` silently refreshes the entry of a file whose mode alone has changed.
    """
    index = f"{git.git_dir}/index"
    if not os.path.exists(index):
        yield set
        return
    with open(index, "rb") as old:

        def refreshed() -> set[str]:
            with open(index, "rb") as new:
                if _checksum(old.fileno()) == _checksum(new.fileno()):
                    return set()
            with scratch_folder(git) as folder:
                with open(folder / "index", "wb") as copy:
                    shutil.copyfileobj(old, copy)
                return set(replace(git, index=folder / "index").paths("diff-files", "--name-only", "-z"))

        yield refreshed


def _checksum(index: int) -> bytes:
    return os.pread(index, _CHECKSUM_BYTES, max(os.fstat(index).st_size - _CHECKSUM_BYTES, 0))


def read_permissions(
    git: Git, last: Permissions | None = None, touched: Set[str] = frozenset()
) -> tuple[Permissions, list[str]]:
    """Bring `last` up to date for the touched files, or read those of every file in the index.

    It also returns the files to read again next time.
    """
    files = touched if last else set(git.paths("ls-files", "-z"))
    paths = {*files, *(folder for path in files for folder in list_parent_folders(path))}
    found: dict[str, int] = {}
    recent = []
    root = str(git.folder)
    horizon = time.time() - _RECENT_SECONDS
    for path in paths:
        try:
            status = os.lstat(f"{root}/{path.removesuffix('/')}")
        except OSError:
            continue
        if (stat.S_ISDIR if path.endswith("/") else stat.S_ISREG)(status.st_mode):
            found[path] = status.st_mode & 0o777
            if status.st_ctime > horizon and path in files:
                recent.append(path)
    if last is None:
        commonest = Counter(bits & 0o666 for bits in found.values()).most_common(1)
        last = Permissions(commonest[0][0] if commonest else 0o644)
    usual = (last.expected(executable=False), last.expected(executable=True))
    unusual = {path: bits for path, bits in last.unusual.items() if path not in paths}
    unusual |= {path: bits for path, bits in found.items() if bits not in usual}
    return Permissions(last.usual, dict(sorted(unusual.items()))), sorted(recent)
