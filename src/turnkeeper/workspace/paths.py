"""Paths within a repository, as git lists them: relative to its top, with `/` after a folder."""

from collections.abc import Container, Iterator
from pathlib import Path


def list_parent_folders(path: str) -> Iterator[str]:
    """Yield the folders above a path: `a/` and `a/b/` for `a/b/c`."""
    end = 0
    while end := path.find("/", end) + 1:
        yield path[:end]


def is_among(path: str, names: Container[str]) -> bool:
    """Return whether `names` covers the path.

    As in git's listings, a folder's name ends in a slash and stands for all that it holds.
    """
    return path in names or any(folder in names for folder in list_parent_folders(path))


def prefix_of(folder: Path, root: Path) -> str:
    return "" if folder == root else f"{folder.relative_to(root).as_posix()}/"
