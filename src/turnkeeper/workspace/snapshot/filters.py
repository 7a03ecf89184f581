"""Judges files that git stores through a filter, such as git-crypt or LFS, without running the filter.

With its filter off, git compares such a file with its stored form whenever it doubts the index's
stat data, and so calls it modified. Paths here are native.
"""

import hashlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from turnkeeper.workspace.git import Git, join_paths, split_paths
from turnkeeper.workspace.snapshot.objects import read_objects

LFS = "lfs"

_NO_DRIVER = ("unspecified", "unset", "set")
LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")
_STAT_DATA = re.compile(
    rb"([^\0]+)\0  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n.*\n.*\n  size: (\d+)\t.*\n",
)
_SECOND = 10**9


class _StatData(NamedTuple):
    """What the index says a file was like when git last found it unchanged."""

    ctime_ns: int
    mtime_ns: int
    # Modulo 2**32. Git sets it to 0 to make itself look again.
    size: int


def find_filters(git: Git, paths: Collection[str], *, as_staged: bool = False) -> dict[str, str]:
    """Return the name of the filter of each path that has one."""
    if not paths:
        return {}
    source = ["--cached"] if as_staged else []
    fields = split_paths(git.run("check-attr", *source, "-z", "--stdin", "filter", input=join_paths(paths)))
    return {
        path: name for path, name in zip(fields[::3], fields[2::3], strict=True) if name not in _NO_DRIVER
    }


def find_untouched(git: Git, modified: Mapping[str, str]) -> set[str]:
    """Return the filtered files that are surely unchanged. `modified` gives each path's blob in the index."""
    filters = find_filters(git, modified)
    if not filters:
        return set()
    recorded = _read_stat_data(git)
    untouched = {path for path in filters if _has_same_times(git.folder / path, recorded.get(path))}
    pointers = {path: modified[path] for path in filters.keys() - untouched if filters[path] == LFS}
    return untouched | _match_pointers(git, pointers)


def find_doubtful(git: Git, modified: Collection[str]) -> set[str]:
    """Return the filtered files of unchanged size. Only the filter can tell whether they were edited."""
    filters = find_filters(git, modified)
    recorded = _read_stat_data(git) if filters else {}
    return {
        path
        for path in filters.keys() & recorded.keys()
        if recorded[path].size in (0, os.lstat(git.folder / path).st_size % 2**32)
    }


def _read_stat_data(git: Git) -> dict[str, _StatData]:
    recorded = {}
    for match in _STAT_DATA.finditer(git.run("ls-files", "-z", "--debug")):
        ctime, ctime_ns, mtime, mtime_ns, size = map(int, match.groups()[1:])
        data = _StatData(ctime * _SECOND + ctime_ns, mtime * _SECOND + mtime_ns, size)
        recorded[os.fsdecode(match[1])] = data
    return recorded


def _has_same_times(file: Path, recorded: _StatData | None) -> bool:
    """Compare to the nanosecond. Git compares seconds, so it doubts most files of a fresh clone."""
    try:
        now = file.lstat()
    except OSError:
        return False
    # Where a file system keeps only seconds, git's doubt is right.
    if recorded is None or now.st_ctime_ns % _SECOND == 0:
        return False
    same_size = recorded.size in (0, now.st_size % 2**32)
    return same_size and (now.st_ctime_ns, now.st_mtime_ns) == (recorded.ctime_ns, recorded.mtime_ns)


def _match_pointers(git: Git, blobs: Mapping[str, str]) -> set[str]:
    """Return the files whose content is what their LFS pointer names."""
    if not blobs:
        return set()
    pointers = {id: LFS_POINTER.fullmatch(piece) for id, _, piece in read_objects(git, set(blobs.values()))}
    return {
        path
        for path, id in blobs.items()
        if (pointer := pointers.get(id)) and _has_content(git.folder / path, pointer[1], int(pointer[2]))
    }


def _has_content(file: Path, sha256: bytes, size: int) -> bool:
    try:
        with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as content:
            same_size = os.fstat(content.fileno()).st_size == size
            return same_size and hashlib.file_digest(content, "sha256").hexdigest() == sha256.decode()
    except OSError:
        return False
