"""Lists, reads and writes a workspace's files for a caller. Calls block.

A path is resolved and checked, and then opened through no link: a running command could plant one meanwhile.
"""

import contextlib
import errno
import heapq
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.api.files import FileInfo, FileKind, Uploaded, is_reserved, require_file_name, split_path
from turnkeeper.api.sessions import Page
from turnkeeper.files import flush
from turnkeeper.nofollow import open_file, open_parent
from turnkeeper.workspace.git import printable
from turnkeeper.workspace.merging import retry_on_change
from turnkeeper.workspace.objects import CHUNK, EXECUTABLE, FILE, Entry, compute_blob_id
from turnkeeper.workspace.trash.entries import ALGORITHM, Cause, Edit, Trash
from turnkeeper.workspace.trash.rewriting import Rewriter
from turnkeeper.workspace.tree import WorkingTree

# Checkpoints, forks and `rm` name a file by its whole path, and recurse into each folder.
_MAX_UPLOAD_PATH_BYTES = 1024
_MAX_UPLOAD_DEPTH = 100
_KINDS: dict[int, FileKind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def _describe(path: str, status: os.stat_result) -> FileInfo:
    # No request can spell a name that is not UTF-8.
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other") if printable(path) == path else "other"
    return FileInfo(
        path=printable(path),
        kind=kind,
        size=status.st_size if kind == "file" else 0,
        executable=kind == "file" and bool(status.st_mode & stat.S_IXUSR),
        # A command can set any time, even one that no calendar has.
        modified_at=format_timestamp(min(max(status.st_mtime, 0), 2**37)),
    )


def _not_a_file(path: str) -> TurnkeeperError:
    return TurnkeeperError.of("not_a_file", f"{path or '.'!r} is a folder or a special file.")


@contextlib.contextmanager
def _naming_read_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise TurnkeeperError.of("file_not_found", f"The workspace has no {path or '.'!r}.") from error
        raise TurnkeeperError.of("file_unreadable", f"{path!r}: {error.strerror}.") from error


@dataclass(frozen=True)
class WorkspaceFiles:
    """The files under `root` that a caller may have. Each predicate is given a real path."""

    root: Path
    may_read: Callable[[Path], bool] = lambda _: True
    may_write: Callable[[Path], bool] = lambda _: True

    def resolve(self, path: str) -> str:
        """Return where a path's links lead, from the top of the workspace. Refuses what is not to be had."""
        names = split_path(path)
        real = Path(os.path.realpath(self.root.joinpath(*names)))
        if not real.is_relative_to(self.root) or not self.may_read(real):
            raise TurnkeeperError.of("outside_workspace", f"{path!r} is outside the workspace, or private.")
        real_names = real.relative_to(self.root).parts
        if any(map(is_reserved, (*names, *real_names))):
            detail = f"{path!r} belongs to `.git` or `.codex`, which cannot be read or written this way."
            raise TurnkeeperError.of("outside_workspace", detail, hint="Name another path.")
        return "/".join(real_names) or "."

    def resolve_for_upload(self, path: str) -> str:
        """Resolve a path, and refuse one that may not be written."""
        require_file_name(path)
        real = self.resolve(path)
        if not self.may_write(self.root / real):
            detail = f"{path!r} is part of a program that runs outside the sandbox."
            raise TurnkeeperError.of("outside_workspace", detail, hint="Name another path.")
        if len(os.fsencode(real)) > _MAX_UPLOAD_PATH_BYTES or real.count("/") > _MAX_UPLOAD_DEPTH:
            most = f"{_MAX_UPLOAD_PATH_BYTES:,} bytes and {_MAX_UPLOAD_DEPTH} folders"
            raise TurnkeeperError.of("invalid_request", f"An upload's path has at most {most}.")
        return real

    def list_entries(self, path: str, limit: int, after: str = "") -> Page[FileInfo]:
        """Describe a folder's entries whose paths sort after `after`, or a file by itself."""
        real = self.resolve(path)
        names = split_path(path)
        with _naming_read_errors(path):
            with open_parent(self.root, real) as (parent, name):
                status = os.lstat(name, dir_fd=parent)
            if not stat.S_ISDIR(status.st_mode):
                return Page([_describe("/".join(names), status)])
            with open_parent(self.root, f"{real}/") as (folder, _), os.scandir(folder) as entries:
                found = ((printable("/".join((*names, entry.name))), entry.name) for entry in entries)
                shown = (
                    (shown_path, name)
                    for shown_path, name in found
                    if shown_path > after and not is_reserved(name) and self.may_read(self.root / real / name)
                )
                first = heapq.nsmallest(limit + 1, shown)
                cursor = first[limit - 1][0] if len(first) > limit else None
                return Page(list(_describe_existing(folder, names, first[:limit])), cursor)

    def open(self, path: str) -> IO[bytes]:
        real = self.resolve(path)
        with _naming_read_errors(path), open_parent(self.root, real) as (folder, name):
            if not stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
                raise _not_a_file(path)
            return open_file(name, folder)

    def write(
        self,
        path: str,
        content: IO[bytes],
        executable: bool | None,
        trash: Trash,
        cause: Cause,
        require_room: Callable[[int], None],
    ) -> Uploaded:
        """Put a file in place, whole or not at all. What it replaces goes to the trash.

        Unless `executable` says otherwise, it has the permissions of the file that it replaces.
        `require_room` is given its size, unless the same file is there already.
        """
        real = self.resolve_for_upload(path)
        tree = WorkingTree(self.root)
        blob = compute_blob_id(content, ALGORITHM)
        size = content.tell()

        def read(_: Entry) -> Iterator[bytes]:
            content.seek(0)
            return iter(lambda: content.read(CHUNK), b"")

        def make_durable() -> None:
            with tree.parent(real) as (folder, name), open_file(name, folder) as written:
                flush(written.fileno())
                flush(folder)

        def plan_and_write() -> Uploaded:
            self._require_file_or_nothing(path, real)
            found = tree.version(real, ALGORITHM)
            old = found.entry if found else None
            was_executable = old is not None and old.mode == EXECUTABLE
            new = Entry(EXECUTABLE if (was_executable if executable is None else executable) else FILE, blob)
            if new == old:
                return Uploaded(path=printable(real), status="unchanged", size=size, trash=None)
            require_room(size)
            rewriter = Rewriter(trash, cause, self.root, set())
            kept = rewriter.rewrite([Edit(real, old, new)], read, then=make_durable)
            return Uploaded(
                path=printable(real),
                status="modified" if old else "added",
                size=size,
                trash=kept.id if kept else None,
            )

        return retry_on_change(plan_and_write)

    def _require_file_or_nothing(self, path: str, real: str) -> None:
        """Refuse a path that has something other than a file, or that leads through one."""
        try:
            with open_parent(self.root, real) as (folder, name):
                if not stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
                    raise _not_a_file(path)
        except FileNotFoundError:
            pass
        except NotADirectoryError as error:
            detail = f"{path!r} leads through something that is not a folder."
            raise TurnkeeperError.of("invalid_request", detail) from error


def _describe_existing(folder: int, parents: list[str], entries: list[tuple[str, str]]) -> Iterator[FileInfo]:
    for _, name in entries:
        with contextlib.suppress(FileNotFoundError):
            yield _describe("/".join((*parents, name)), os.lstat(name, dir_fd=folder))
