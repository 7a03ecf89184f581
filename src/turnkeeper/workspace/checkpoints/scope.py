"""What a session's checkpoints cover, and what one of them left out."""

import contextlib
import os
from pathlib import Path
from typing import Literal, Self

import msgspec
from msgspec import Struct

from turnkeeper.workspace.git import Repository
from turnkeeper.workspace.objects import EXECUTABLE, LINK, Entry, to_git_mode
from turnkeeper.workspace.paths import prefix_of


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
        """Return this scope for another working tree.

        The same names stay private, so that `apply` never writes to those places.
        """
        folders = {name: str(folder) for name, folder in vars(repository).items()}
        return msgspec.structs.replace(self, **folders)

    def index_time(self) -> int:
        """Return when the user's index last changed."""
        with contextlib.suppress(FileNotFoundError):
            return os.stat(f"{self.git_dir}/index").st_mtime_ns
        return 0

    @property
    def repository(self) -> Repository:
        return Repository(Path(self.root), Path(self.git_dir), Path(self.common_dir))


class Stamp(Struct, frozen=True, array_like=True):
    """What a checkpoint knows of a file or a folder outside its tree. Zeros if it did not look."""

    mode: int = 0
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    # No commit leads to it, so it goes into no diff, handoff or save.
    blob: str | None = None

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def entry(self) -> Entry | None:
        return Entry(to_git_mode(self.mode), self.blob) if self.blob else None

    def differs_from(self, other: Self) -> bool:
        """Return whether the content is known to have changed."""
        return bool(self.mode and other.mode) and (self.size, self.mtime_ns) != (other.size, other.mtime_ns)


class Permissions(Struct, frozen=True):
    """The permissions of a checkpoint's files and folders."""

    # Those of most files that are not executable.
    usual: int
    unusual: dict[str, int] = {}

    def expected(self, *, executable: bool) -> int:
        return set_executable(self.usual, executable)

    def of(self, path: str, entry: Entry) -> int:
        return self.unusual.get(path, self.expected(executable=entry.mode == EXECUTABLE))


def set_executable(permissions: int, executable: bool) -> int:
    """Let whoever may read a file run it, or nobody."""
    return permissions & 0o666 | ((permissions & 0o444) >> 2 if executable else 0)


class Gaps(Struct, frozen=True, omit_defaults=True):
    """What a checkpoint's tree does not say. It is the commit's message."""

    # With the reason for each.
    skipped: dict[str, str] = {}
    ignored: list[str] = []
    # Tracked although a rule ignores them, and deleted. `git status` would not show their return.
    absent: list[str] = []
    # What is ignored or skipped: each file, or else the folder that was not searched.
    stamps: dict[str, Stamp] = {}
    # What is ignored and has no stamp, since tools make it again. None if nothing ignored was looked at.
    regenerable: list[str] | None = None
    permissions: Permissions | None = None

    def unseen(self) -> set[str]:
        """Return the files and folders whose content is unknown."""
        unread = (path for path, stamp in self.stamps.items() if not stamp.blob)
        return {*self.skipped, *unread, *(self.ignored if self.regenerable is None else self.regenerable)}

    def kept(self, path: str) -> Entry | None:
        """Return the content of a file outside the tree, if it was stored."""
        return self.stamps[path].entry if path in self.stamps else None

    def permissions_of(self, path: str, entry: Entry | None) -> int | None:
        if entry is None or entry.mode == LINK:
            return None
        if path in self.stamps:
            return self.stamps[path].mode & 0o777
        return self.permissions.of(path, entry) if self.permissions else None

    def folder_permissions(self, folder: str) -> int:
        if self.permissions is None:
            return 0o777
        return self.permissions.unusual.get(folder, self.permissions.expected(executable=True))
