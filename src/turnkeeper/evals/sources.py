"""Digests of files: to say what a run was made of, and to notice what changed."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.workspace.git import printable

# Tools write these by themselves.
_IGNORED = (".git", "__pycache__", ".pytest_cache")


def digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def files_under(root: Path) -> Iterator[Path]:
    """A link is a file, and is never followed."""
    if not root.is_dir():
        yield root
        return
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
        if entry.name not in _IGNORED:
            path = Path(entry.path)
            yield from files_under(path) if entry.is_dir(follow_symlinks=False) else [path]


def file_digest(path: Path) -> str:
    if path.is_symlink():
        return hashlib.sha256(b"link\0" + os.fsencode(os.readlink(path))).hexdigest()
    if not path.is_file() or not os.access(path, os.R_OK):
        return "unreadable"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def snapshot(root: Path) -> dict[str, str]:
    """Each file's digest, by its path from `root`."""
    return {printable(path.relative_to(root).as_posix()): file_digest(path) for path in files_under(root)}


def edits(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """The files that differ, with their new digests; "" for one that was removed."""
    return {
        path: after.get(path, "") for path in sorted({*before, *after}) if before.get(path) != after.get(path)
    }


class Watched:
    """Files that must stay as they are. A change that was undone still shows, in the file's ctime."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self._roots = list(roots)
        self._stamps = self._look()

    def changed(self) -> list[str]:
        return list(edits(self._stamps, self._look()))

    def _look(self) -> dict[str, str]:
        stamps = {}
        for path in (path for root in self._roots for path in files_under(root)):
            with contextlib.suppress(FileNotFoundError):
                status = path.lstat()
                stamps[printable(str(path))] = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
        return stamps
