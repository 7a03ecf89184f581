"""Records what lies outside a checkpoint's tree, and stores the small ignored files, such as `.env`.

Every checkpoint does this, so the work is bounded. Dotfiles and shallow paths come first.
"""

import os
import stat
from collections import deque
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import msgspec

from turnkeeper.workspace.checkpoints.scanning import GIT_ON_NTFS
from turnkeeper.workspace.checkpoints.scope import Gaps, Scope, Stamp
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import write_blobs
from turnkeeper.workspace.paths import is_among
from turnkeeper.workspace.regenerable import is_made_again
from turnkeeper.workspace.tree import WorkingTree

MAX_FILE_BYTES = 1 << 20
MAX_TOTAL_BYTES = 16 << 20
MAX_PATHS = 2000
# Of one ignored folder with all beneath it, so that build output leaves room for the others.
MAX_PATHS_IN_FOLDER = 500


def stamp_outside(
    git: Git, scope: Scope, gaps: Gaps, last: Mapping[str, Stamp], algorithm: str
) -> tuple[dict[str, Stamp], list[str]]:
    """Stamp what `gaps` ignores or skips, reusing the blobs of `last`. Also list what tools make again."""
    search = _Search(scope)
    for path in gaps.skipped:
        search.stamp(path)
    # A stored file stays watched when its folder outgrows the search, or it would seem deleted.
    ignored = set(gaps.ignored)
    for path in (path for path, stamp in last.items() if stamp.blob and is_among(path, ignored)):
        search.stamp(path)
    for path in sorted(gaps.ignored, key=_priority):
        search.visit(path)
    stamps = search.stamps
    _store_small(git, WorkingTree(Path(scope.root)), stamps, gaps, last, algorithm)
    return stamps, sorted(search.regenerable)


def _priority(path: str) -> tuple[bool, int, bool, str]:
    return path.endswith("/"), path.count("/"), not os.path.basename(path).startswith("."), path


class _Search:
    def __init__(self, scope: Scope) -> None:
        self._root = Path(scope.root)
        self._private = set(scope.private)
        self._room = MAX_PATHS
        self.stamps: dict[str, Stamp] = {}
        self.regenerable: list[str] = []

    def visit(self, top: str) -> None:
        """Stamp a file, or the files in a folder. A folder that is too full gets one stamp for all."""
        waiting = deque([top])
        room = min(self._room, MAX_PATHS_IN_FOLDER)
        while waiting:
            path = waiting.popleft()
            if path in self._private:
                continue
            if is_made_again(self._root, path):
                self.regenerable.append(path)
            elif path == top and room <= 0:
                self.stamps.setdefault(path, Stamp())
            elif path.endswith("/") and (inside := self._list(path, room)) is not None:
                room -= len(inside)
                self._room -= 1
                waiting += inside
            else:
                self._room -= 1
                self.stamp(path)

    def stamp(self, path: str) -> None:
        if path in self.stamps:
            return
        try:
            status = os.lstat(f"{self._root}/{path.removesuffix('/')}")
        except OSError:
            return
        if stat.S_ISDIR(status.st_mode) == path.endswith("/"):
            self.stamps[path] = Stamp.of(status)

    def _list(self, folder: str, limit: int) -> list[str] | None:
        """List a folder. None for a folder that has more entries, cannot be read, or is a repository."""
        try:
            with os.scandir(f"{self._root}/{folder}") as entries:
                some = list(islice(entries, limit + 1))
        except OSError:
            return None
        if len(some) > limit or any(entry.name == ".git" for entry in some):
            return None
        return sorted(f"{folder}{one.name}{'/' if one.is_dir(follow_symlinks=False) else ''}" for one in some)


def _store_small(
    git: Git,
    tree: WorkingTree,
    stamps: dict[str, Stamp],
    gaps: Gaps,
    last: Mapping[str, Stamp],
    algorithm: str,
) -> None:
    room = MAX_TOTAL_BYTES
    new: dict[str, bytes] = {}
    for path, stamp in stamps.items():
        is_file = stat.S_ISREG(stamp.mode) or stat.S_ISLNK(stamp.mode)
        if not is_file or stamp.size > min(MAX_FILE_BYTES, room) or path in gaps.skipped:
            continue
        room -= stamp.size
        known = last.get(path)
        if known and known.blob and msgspec.structs.replace(known, blob=None) == stamp:
            stamps[path] = known
        elif not GIT_ON_NTFS.search(path) and (content := tree.read(path, MAX_FILE_BYTES)) is not None:
            new[path] = content
    for path, blob in zip(new, write_blobs(git, list(new.values()), algorithm), strict=True):
        stamps[path] = msgspec.structs.replace(stamps[path], blob=blob)
