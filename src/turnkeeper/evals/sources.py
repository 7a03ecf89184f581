"""Digests of files: to say what a run was made of, and to notice what changed."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.workspace.git import printable

# Tools write these by themselves.
_IGNORED = (".git", "__pycache__", ".pytest_cache")


def digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def walk_files(root: Path) -> Iterator[str]:
    """Yield the files under `root`.

    A link is a file, and is never followed. So is a folder that cannot be read.
    """
    waiting = [str(root)]
    while waiting:
        folder = waiting.pop()
        try:
            entries = [entry for entry in os.scandir(folder) if entry.name not in _IGNORED]
        except OSError:
            yield folder
            continue
        waiting += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
        yield from (entry.path for entry in entries if not entry.is_dir(follow_symlinks=False))


def digest_file(path: str | Path) -> str:
    if os.path.islink(path):
        return hashlib.sha256(b"link\0" + os.fsencode(os.readlink(path))).hexdigest()
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return "unreadable"
    with open(path, "rb") as file:
        executable = os.fstat(file.fileno()).st_mode & stat.S_IXUSR
        return hashlib.file_digest(file, "sha256").hexdigest() + ("+x" if executable else "")


def snapshot(root: Path) -> dict[str, str]:
    """Return each file's digest, by its path from `root`."""
    start = len(str(root)) + 1
    return {printable(path[start:]): digest_file(path) for path in walk_files(root)}


def find_edits(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """Return the files that differ, with their new digests; "" for one that was removed."""
    return {
        path: after.get(path, "") for path in sorted({*before, *after}) if before.get(path) != after.get(path)
    }


class Watched:
    """Files that must stay as they are. A change that was undone still shows, in the file's mtime.

    A new ctime alone is no change: making or removing a hard link to the file sets it too.
    """

    def __init__(self, roots: Iterable[Path]) -> None:
        self._roots = list(roots)
        self._stamps = self._look()

    def changed(self) -> list[str]:
        return list(find_edits(self._stamps, self._look()))

    def _look(self) -> dict[str, str]:
        stamps = {}
        for path in (path for root in self._roots for path in walk_files(root)):
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                content = _digest_version(path, status.st_ino, status.st_ctime_ns)
                stamps[printable(path)] = f"{status.st_ino} {status.st_mode} {status.st_mtime_ns} {content}"
        return stamps


@lru_cache(maxsize=1 << 16)
def _digest_version(path: str, inode: int, ctime_ns: int) -> str:
    """Digest a file once for each of its versions."""
    return digest_file(path)
