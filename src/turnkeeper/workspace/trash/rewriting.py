"""The one way to overwrite or delete a workspace's files: all of them, or none.

Each file is first kept and moved aside, and only then compared with what the plan expected. So
what is kept is what was there at that instant, and a file that someone has just saved is never replaced.
"""

import contextlib
import errno
import logging
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.files import exchange
from turnkeeper.nofollow import FolderPermissions, open_content, usual_permissions
from turnkeeper.workspace.checkpoints.scope import set_executable
from turnkeeper.workspace.objects import CHUNK, EXECUTABLE, LINK, Entry, detect_algorithm
from turnkeeper.workspace.trash.entries import Cause, Edit, Record, Trash, TrashEntry, link_or_copy
from turnkeeper.workspace.tree import WorkingTree, read_version

log = logging.getLogger(__name__)

ReadContent = Callable[[Entry], Iterable[bytes]]


class ChangedMeanwhile(Exception):
    """Someone wrote to a path between the plan and its edit. Every edit has been taken back."""

    def __init__(self, path: str) -> None:
        self.path = path


@dataclass(frozen=True)
class Rewriter:
    """Changes the files under `root` on behalf of one command."""

    trash: Trash
    cause: Cause
    root: Path
    # The files that need not be kept.
    committed: set[Entry]
    # A folder that stays even if it is left empty.
    keep: str = ""

    def rewrite(
        self,
        edits: Sequence[Edit],
        read: ReadContent,
        folders: FolderPermissions = usual_permissions,
        then: Callable[[], None] = lambda: None,
    ) -> Record | None:
        """Make the edits, and return what went to the trash. If `then` fails, they are taken back too."""
        if not edits:
            then()
            return None
        # Deletions first, since a folder may become a file or a file a folder.
        edits = sorted(edits, key=lambda edit: edit.new is not None)
        committed = self.committed.intersection(edit.old for edit in edits)
        entry = self.trash.begin(self.cause, self.root, committed, edits=edits)
        tree = WorkingTree(self.root)
        try:
            for number, edit in enumerate(edits):
                _Swap(tree, entry, number, edit).make(read, folders)
            then()
            record = entry.close()
        except Exception:
            if (record := entry.record()) is None:
                settle(entry)
                raise
        for edit in edits:
            if edit.new is None:
                tree.remove_empty_folders(edit.path, keep=self.keep)
        return record


def settle(entry: TrashEntry) -> None:
    """Close an entry whose operation was cut short. Its edits are taken back; a removal stands."""
    if entry.record() is None and (pending := entry.pending()):
        tree = WorkingTree(Path(pending.record.root))
        for number, edit in reversed(list(enumerate(pending.edits))):
            try:
                _Swap(tree, entry, number, edit).take_back()
            except OSError as error:
                log.warning("%r was not put back, and stays in the trash: %s", edit.path, error)
    entry.close()


class _Swap:
    """One edit. Its two working files lie beside the path, since a rename cannot leave a file system."""

    def __init__(self, tree: WorkingTree, entry: TrashEntry, number: int, edit: Edit) -> None:
        self._tree = tree
        self._edit = edit
        self._kept = entry.aside(number)
        self._old = f".turnkeeper-{entry.folder.name[-8:]}-{number}.old"
        self._new = f".turnkeeper-{entry.folder.name[-8:]}-{number}.new"

    def make(self, read: ReadContent, folders: FolderPermissions) -> None:
        edit = self._edit
        try:
            with self._tree.parent(edit.path, folders if edit.new else None) as (folder, name):
                if edit.new:
                    _create(folder, self._new, edit.new, read(edit.new), self._permissions(folder, name))
                if edit.old:
                    self._replace(folder, name, edit.old)
                else:
                    _move_into_place(folder, self._new, name)
        except (FileExistsError, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise ChangedMeanwhile(edit.path) from error
        except OSError as error:
            # Or it would name a working file.
            raise OSError(error.errno, error.strerror, edit.path) from error

    def _replace(self, folder: int, name: str, expected: Entry) -> None:
        _copy_out(folder, name, self._kept)
        swapped = self._edit.new is not None and self._swap(folder, name)
        if not swapped:
            os.rename(name, self._old, src_dir_fd=folder, dst_dir_fd=folder)
        if not _holds(folder, self._old, expected):
            raise ChangedMeanwhile(self._edit.path)
        if self._edit.new and not swapped:
            _move_into_place(folder, self._new, name)
        os.unlink(self._old, dir_fd=folder)

    def _swap(self, folder: int, name: str) -> bool:
        """Exchange the draft with the file, so that a reader always finds one. False where it cannot."""
        os.rename(self._new, self._old, src_dir_fd=folder, dst_dir_fd=folder)
        if exchange(folder, self._old, name):
            return True
        os.rename(self._old, self._new, src_dir_fd=folder, dst_dir_fd=folder)
        return False

    def take_back(self) -> None:
        """Put the old file back, unless someone has written a newer one. It works from any point."""
        edit = self._edit
        was_kept = os.path.lexists(self._kept)
        with contextlib.ExitStack() as stack:
            try:
                folder, name = stack.enter_context(
                    self._tree.parent(edit.path, usual_permissions if was_kept else None)
                )
            except (FileNotFoundError, NotADirectoryError):
                return
            _unlink(folder, self._new)
            if edit.new and _holds(folder, self._old, edit.new):
                os.unlink(self._old, dir_fd=folder)
            if edit.new and (was_kept or not edit.old) and _holds(folder, name, edit.new):
                os.rename(name, self._new, src_dir_fd=folder, dst_dir_fd=folder)
                if not _holds(folder, self._new, edit.new):
                    _move_into_place(folder, self._new, name)
                _unlink(folder, self._new)
            if was_kept or _exists(folder, self._old):
                self._put_back(folder, name)
        if not edit.old:
            self._tree.remove_empty_folders(edit.path)

    def _put_back(self, folder: int, name: str) -> None:
        # What was moved aside may be a later save than what was kept.
        moved = _exists(folder, self._old)
        if not moved and read_version(name, "sha1", folder) is None:
            _copy_in(self._kept, folder, self._new)
            os.rename(self._new, self._old, src_dir_fd=folder, dst_dir_fd=folder)
            moved = True
        try:
            if moved:
                _move_into_place(folder, self._old, name)
        except FileExistsError:
            self._kept.unlink(missing_ok=True)
            _copy_out(folder, self._old, self._kept)
            os.unlink(self._old, dir_fd=folder)
            moved = False
        if moved or (self._edit.old and _holds(folder, name, self._edit.old)):
            self._kept.unlink(missing_ok=True)

    def _permissions(self, folder: int, name: str) -> int | None:
        edit = self._edit
        if edit.permissions is not None or not (edit.old and edit.new) or edit.old.mode == LINK:
            return edit.permissions
        bits = os.lstat(name, dir_fd=folder).st_mode & 0o777
        return bits if edit.old.mode == edit.new.mode else set_executable(bits, edit.new.mode == EXECUTABLE)


def _holds(folder: int, name: str, entry: Entry) -> bool:
    found = read_version(name, detect_algorithm(entry.blob), folder)
    return found is not None and found.entry == entry


def _exists(folder: int, name: str) -> bool:
    return os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False)


def _unlink(folder: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _create(folder: int, name: str, entry: Entry, content: Iterable[bytes], permissions: int | None) -> None:
    if entry.mode == LINK:
        os.symlink(b"".join(content), name, dir_fd=folder)
        return
    usual = 0o777 if entry.mode == EXECUTABLE else 0o666
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(name, flags, usual if permissions is None else 0o600, dir_fd=folder), "wb") as file:
        file.writelines(content)
        if permissions is not None:
            os.fchmod(file.fileno(), permissions)


def _copy_out(folder: int, name: str, target: Path) -> None:
    if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
        target.symlink_to(os.readlink(name, dir_fd=folder))
    else:
        link_or_copy(name, target, folder)


def _copy_in(source: Path, folder: int, name: str) -> None:
    with contextlib.suppress(OSError):
        # It needs no room, and a full disk may be why the edit is taken back.
        os.link(source, name, dst_dir_fd=folder, follow_symlinks=False)
        return
    found = read_version(source, "sha1")
    assert found
    with open_content(source) as content:
        _create(folder, name, found.entry, iter(lambda: content.read(CHUNK), b""), found.permissions)


def _move_into_place(folder: int, draft: str, name: str) -> None:
    """Rename without replacing anything but empty folders. Raises FileExistsError otherwise."""
    if _exists(folder, name) and stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
        with contextlib.suppress(OSError):
            for _, inner, _, parent in os.fwalk(name, topdown=False, dir_fd=folder):
                for empty in inner:
                    os.rmdir(empty, dir_fd=parent)
            os.rmdir(name, dir_fd=folder)
    try:
        os.link(draft, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise
        # The file system has no hard links, or this is a folder.
        if _exists(folder, name):
            raise FileExistsError(name) from error
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    else:
        os.unlink(draft, dir_fd=folder)
