"""What a session's checkpoints cover, and what one of them left out."""

import contextlib
import os
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec import Struct

from turnkeeper.workspace.git import Repository


def folders_of(path: str) -> Iterator[str]:
    """`a/` and `a/b/` for `a/b/c`."""
    end = 0
    while end := path.find("/", end) + 1:
        yield path[:end]


def is_among(path: str, names: Container[str]) -> bool:
    """As in git's listings, a folder's name ends in a slash and stands for all that it holds."""
    return path in names or any(folder in names for folder in folders_of(path))


def prefix_of(folder: Path, root: Path) -> str:
    return "" if folder == root else f"{folder.relative_to(root).as_posix()}/"


class Scope(Struct, frozen=True):
    root: str
    git_dir: str
    common_dir: str
    # The workspace within the repository: empty, or a folder's name.
    prefix: str
    # Places in the repository that a session must not see, such as our data folder.
    private: list[str]
    max_untracked_bytes: int
    version: Literal[1] = 1

    @classmethod
    def of(
        cls, repository: Repository, folder: Path, private: tuple[Path, ...], max_untracked_bytes: int
    ) -> Self:
        root = repository.root
        inside = [path.relative_to(root).as_posix() for path in private if root in path.parents]
        return cls(
            str(root),
            str(repository.git_dir),
            str(repository.common_dir),
            prefix=prefix_of(folder, root),
            private=[name for path in inside for name in (path, f"{path}/")],
            max_untracked_bytes=max_untracked_bytes,
        )

    def moved_to(self, repository: Repository) -> Self:
        """The same names stay private, so that `apply` never writes to those places."""
        folders = {name: str(folder) for name, folder in vars(repository).items()}
        return msgspec.structs.replace(self, **folders)

    def index_time(self) -> int:
        """Tells when the user's index has changed."""
        with contextlib.suppress(FileNotFoundError):
            return os.stat(f"{self.git_dir}/index").st_mtime_ns
        return 0

    @property
    def repository(self) -> Repository:
        return Repository(Path(self.root), Path(self.git_dir), Path(self.common_dir))


class Gaps(Struct, frozen=True):
    # With the reason for each.
    skipped: dict[str, str] = {}
    ignored: list[str] = []
    # Tracked although a rule ignores them, and deleted. `git status` would not show their return.
    absent: list[str] = []
