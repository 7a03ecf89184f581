"""The entries of a trash folder: beginning one, filling it, and closing it.

An entry is a folder named by its id. `record.json` is a `Record`, and `blobs/` has each file's content, named
by its SHA-256 as a git blob.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import msgspec
from msgspec import Struct

from turnkeeper.files import make_removable, remove_tree, replacing, sync, write_private
from turnkeeper.nofollow import open_content
from turnkeeper.workspace import path_json
from turnkeeper.workspace.committed import is_committed
from turnkeeper.workspace.copies import copy_keeping_holes
from turnkeeper.workspace.duplicates import is_worth_linking, link_duplicates
from turnkeeper.workspace.objects import Entry, detect_algorithm
from turnkeeper.workspace.paths import list_parent_folders
from turnkeeper.workspace.tree import read_version, walk_files

ID_PREFIX = "trash_"
ALGORITHM = "sha256"
# Among an entry's paths: the folder for what came from a git folder, and the bundle of deleted commits.
EXTRAS = ".turnkeeper"
BUNDLE = f"{EXTRAS}/commits.bundle"


class Cause(Struct, frozen=True):
    """The command that makes an entry, and the session that it acts on."""

    operation: str
    session_id: str | None = None
    session_name: str | None = None
    owner: str | None = None


class KeptFile(Struct, frozen=True):
    path: str
    entry: Entry
    permissions: int
    size: int


class Record(Struct, frozen=True, kw_only=True):
    """The content of `record.json`."""

    id: str
    cause: Cause
    time: float
    # The folder that the paths are relative to, and whether it was itself removed.
    root: str
    root_removed: bool = False
    files: list[KeptFile] = []
    # Git does not recognise a repository without its empty folders.
    empty_folders: list[str] = []
    # Where the bundle's commits were, if it has one.
    git_dir: str | None = None
    version: Literal[1] = 1

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class Edit(Struct, frozen=True):
    """One file's change. `old` is what must be there for it to be made."""

    path: str
    old: Entry | None
    new: Entry | None
    # By default those of the file that it replaces, or else the usual ones.
    permissions: int | None = None


class Pending(Struct, frozen=True):
    """The content of `pending.json`: all that another server needs to finish the entry."""

    record: Record
    # The files that need not be kept, since the user has committed them.
    committed: set[Entry]
    edits: list[Edit] = []
    # Files and folders in `tree/` that are not worth keeping.
    disposable: set[str] = set()

    def is_disposable(self, path: str) -> bool:
        return any(folder[:-1] in self.disposable for folder in list_parent_folders(f"{path}/"))


@dataclass(frozen=True)
class TrashEntry:
    folder: Path

    @property
    def tree(self) -> Path:
        """Where a whole folder is moved to."""
        return self.folder / "tree"

    @property
    def added(self) -> Path:
        """Where content goes that was no file of the workspace, such as a blob."""
        return self.folder / "added"

    @property
    def is_closed(self) -> bool:
        return (self.folder / "record.json").exists() and not (self.folder / "pending.json").exists()

    def aside(self, number: int) -> Path:
        """Return where the file that an edit replaces is moved to."""
        return self.folder / "aside" / str(number)

    def blob(self, entry: Entry) -> Path:
        return self.folder / "blobs" / entry.blob

    def pending(self) -> Pending | None:
        with contextlib.suppress(FileNotFoundError):
            return path_json.decode((self.folder / "pending.json").read_bytes(), Pending)
        return None

    def record(self) -> Record | None:
        """Return the entry's record; None until it is closed."""
        with contextlib.suppress(FileNotFoundError):
            return path_json.decode((self.folder / "record.json").read_bytes(), Record)
        return None

    def save(self, record: Record) -> None:
        write_private(self.folder / "record.json", path_json.encode(record))

    @contextmanager
    def adding(self, path: str, permissions: int = 0o644) -> Iterator[IO[bytes]]:
        (self.added / path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.added / path) as file:
            yield file
            os.fchmod(file.fileno(), permissions | stat.S_IRUSR)

    def close(self) -> Record | None:
        """Keep what was put here, unless a commit has it. None if that leaves nothing. It can be repeated."""
        pending = self.pending()
        record = self.record() or (self._collect(pending) if pending else None)
        if record is None:
            self.remove()
            return None
        for name in ("tree", "aside", "added"):
            remove_tree(self.folder / name)
        if is_worth_linking(self.folder / "blobs"):
            link_duplicates(sorted(self.folder.parent.glob("*/blobs")))
        (self.folder / "pending.json").unlink(missing_ok=True)
        return record

    def remove(self) -> None:
        # These first, so that a crash leaves nothing that looks usable.
        for name in ("pending.json", "record.json"):
            (self.folder / name).unlink(missing_ok=True)
        remove_tree(self.folder)

    def _collect(self, pending: Pending) -> Record | None:
        """Write the record. Until then nothing is deleted, so that a failure can put the tree back."""
        if self.tree.exists():
            make_removable(self.tree)
        sources = dict(self._sources(pending))
        committed = pending.committed
        (self.folder / "blobs").mkdir(exist_ok=True)
        files = [kept for path in sorted(sources) if (kept := self._keep(path, sources[path], committed))]
        if not files:
            return None
        sync(self.folder / "blobs")
        record = msgspec.structs.replace(
            pending.record, files=files, empty_folders=self._empty_git_folders(pending)
        )
        if not any(file.path == BUNDLE for file in files):
            record = msgspec.structs.replace(record, git_dir=None)
        self.save(record)
        return record

    def _sources(self, pending: Pending) -> Iterator[tuple[str, Path]]:
        yield from ((path, self.added / path) for path in walk_files(self.added))
        yield from (
            (path, self.tree / path) for path in walk_files(self.tree) if not pending.is_disposable(path)
        )
        for number, edit in enumerate(pending.edits):
            if os.path.lexists(self.aside(number)):
                yield edit.path, self.aside(number)

    def _keep(self, path: str, source: Path, committed: set[Entry]) -> KeptFile | None:
        status = source.lstat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return None
        if not status.st_mode & stat.S_IRUSR:
            source.chmod(status.st_mode | stat.S_IRUSR)
        if _has_commit(source, committed):
            return None
        version = read_version(source, ALGORITHM)
        assert version
        if not self.blob(version.entry).exists():
            # A file with another name elsewhere could still be written to.
            private = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
            link_or_copy(source, self.blob(version.entry), may_link=private)
        return KeptFile(path, version.entry, status.st_mode & 0o777, version.size)

    def _empty_git_folders(self, pending: Pending) -> list[str]:
        empty = (
            os.path.relpath(parent, top)
            for top in (self.added, self.tree)
            for parent, folders, files in os.walk(top)
            if not (folders or files)
        )
        return sorted(folder for folder in empty if ".git/" in folder and not pending.is_disposable(folder))


def _has_commit(source: Path, committed: set[Entry]) -> bool:
    version = read_version(source, detect_algorithm(next(iter(committed)).blob)) if committed else None
    return version is not None and is_committed(version.entry, version.permissions, committed)


def link_or_copy(
    source: str | Path, target: Path, folder: int | None = None, *, may_link: bool = True
) -> None:
    """Give `target` the bytes and permissions of `source`, whole or not at all."""
    if may_link:
        # It fails across file systems, and on those that have no hard links.
        with contextlib.suppress(OSError):
            os.link(source, target, src_dir_fd=folder, follow_symlinks=False)
            return
    with open_content(source, folder) as content, replacing(target) as copy:
        mode = os.lstat(source, dir_fd=folder).st_mode
        if stat.S_ISLNK(mode):
            copy.write(content.read())
        else:
            copy_keeping_holes(content, copy)
        os.fchmod(copy.fileno(), mode & 0o777 | stat.S_IRUSR)


class Trash:
    """A folder of entries. Calls block."""

    def __init__(self, data_folder: Path) -> None:
        self.folder = data_folder / "trash"

    def entry(self, entry_id: str) -> TrashEntry:
        return TrashEntry(self.folder / entry_id)

    def entries(self) -> list[TrashEntry]:
        """Return the entries, newest first."""
        return [TrashEntry(folder) for folder in sorted(self.folder.glob(f"{ID_PREFIX}*"), reverse=True)]

    def begin(
        self,
        cause: Cause,
        root: Path,
        committed: set[Entry],
        *,
        edits: Iterable[Edit] = (),
        disposable: Iterable[str] = (),
        root_removed: bool = False,
        git_dir: Path | None = None,
    ) -> TrashEntry:
        """Record an operation before it touches anything."""
        now = time.time()
        entry = self.entry(f"{ID_PREFIX}{int(now * 1e6):013x}{os.urandom(4).hex()}")
        record = Record(
            id=entry.folder.name,
            cause=cause,
            time=now,
            root=str(root),
            root_removed=root_removed,
            git_dir=str(git_dir) if git_dir else None,
        )
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (entry.folder / "aside").mkdir(parents=True)
        pending = Pending(record, committed, list(edits), set(disposable))
        write_private(entry.folder / "pending.json", path_json.encode(pending))
        sync(self.folder)
        return entry
