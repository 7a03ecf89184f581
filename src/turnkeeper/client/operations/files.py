"""Operations on a session's files and on the trash. Few have a time limit: a repository can be large."""

import os
from pathlib import Path
from urllib.parse import quote

from turnkeeper.api.bundles import FINGERPRINT_HEADER, BundleReceipt, SavedBundle
from turnkeeper.api.changes import Apply, Diff, Rewritten, Undo, WorktreeInfo
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.files import FileInfo, Uploaded, require_file_name, split_path
from turnkeeper.api.sessions import Page
from turnkeeper.api.trash import Emptied, Restore, Restored, TrashItem
from turnkeeper.client.calls import Call, Headers, new_key, operation, route


def _route_to_file(session: str, path: str, **query: object) -> str:
    target, mark, given = route("sessions", session, "files", **query).partition("?")
    return f"{target}/{quote('/'.join(split_path(path)))}{mark}{given}"


class FileOperations:
    @operation
    def list_files(
        self, session: str, path: str = "", *, limit: int | None = None, cursor: str | None = None
    ) -> Call[Page[FileInfo]]:
        """List a folder of the workspace by name, or describe one file."""
        target = _route_to_file(session, path, list="true", limit=limit, cursor=cursor)
        return Call("GET", target, Page[FileInfo], timeout=None)

    @operation
    def read_file(self, session: str, path: str) -> Call[bytes]:
        """Return a file's bytes. For a large one, use `download_file`."""
        return Call("GET", _route_to_file(session, path, list="false"), bytes, timeout=None)

    @operation
    def download_file(self, session: str, path: str, file: str | os.PathLike[str]) -> Call[None]:
        """Save a file of the workspace as `file`. One that is there already is renamed to `NAME.~1~`."""
        target = _route_to_file(session, path, list="false")
        return Call("GET", target, type(None), timeout=None, save_as=Path(file))

    @operation
    def upload_file(
        self, session: str, path: str, content: bytes | os.PathLike[str], *, executable: bool | None = None
    ) -> Call[Uploaded]:
        """Write bytes, or a file of this machine, to the workspace. What they replace goes to the trash.

        A file whose size changes while it is read is refused.
        """
        if isinstance(content, str):
            detail = "`content` is bytes or a `Path`, since a string could mean either."
            raise TurnkeeperError.of("invalid_request", detail)
        require_file_name(path)
        body = content if isinstance(content, bytes) else Path(content)
        call = Call("PUT", _route_to_file(session, path, executable=executable), Uploaded, body, timeout=None)
        call.repeatable = True
        return call

    @operation
    def worktree(self, session: str) -> Call[WorktreeInfo]:
        """Get a session's worktree and its branch."""
        return Call("GET", route("sessions", session, "worktree"), WorktreeInfo)

    @operation
    def diff(self, session: str, turn: str | None = None) -> Call[Diff]:
        """Return what a turn changed, or the whole session."""
        return Call("GET", route("sessions", session, "diff", turn=turn), Diff, timeout=None)

    @operation
    def patch(self, session: str, turn: str | None = None) -> Call[bytes]:
        """Return the changes, whole and byte for byte, for `git apply`."""
        return Call("GET", route("sessions", session, "patch", turn=turn), bytes, timeout=None)

    @operation
    def undo(self, session: str, turn: str | None = None, *, redo: bool = False) -> Call[Rewritten]:
        """Take back the last turn's changes, or this turn's. A second undo takes back the first."""
        return Call(
            "POST", route("sessions", session, "undo"), Rewritten, Undo(turn=turn, redo=redo), timeout=None
        )

    @operation
    def apply(self, session: str, *, all: bool = False, dry_run: bool = False) -> Call[Rewritten]:
        """Merge a worktree's changes into the user's checkout; with `all`, also those applied before."""
        body = Apply(all=all, dry_run=dry_run)
        return Call("POST", route("sessions", session, "apply"), Rewritten, body, timeout=None)

    @operation
    def trash(self, *, session: str | None = None) -> Call[Page[TrashItem]]:
        """List what commands overwrote or deleted, newest first. `session` is an id."""
        return Call("GET", route("trash", session=session), Page[TrashItem])

    @operation
    def restore_from_trash(
        self, entry: str, *, directory: str | os.PathLike[str] | None = None, session: str | None = None
    ) -> Call[Restored]:
        """Put an entry's files back where they were, under `directory`, or among a session's files."""
        body = Restore(directory=None if directory is None else os.fspath(directory), session=session)
        return Call("POST", route("trash", entry, "restore"), Restored, body, timeout=None)

    @operation
    def empty_trash(self, entry: str | None = None) -> Call[Emptied]:
        """Delete one entry for good, or all of them."""
        return Call(
            "DELETE", route("trash") if entry is None else route("trash", entry), Emptied, timeout=None
        )

    @operation
    def save_bundle(
        self, session: str, file: str | os.PathLike[str], *, allow_plain_text: bool = False
    ) -> Call[SavedBundle]:
        """Save the session's work as a git bundle, for `git pull FILE` in a clone of its repository.

        The work counts as fetched once the file is on the disk.
        """

        def send_receipt(headers: Headers) -> Call[SavedBundle]:
            receipt = BundleReceipt(headers.get(FINGERPRINT_HEADER.lower(), ""))
            target = route("sessions", session, "bundle", "receipt")
            return Call("POST", target, SavedBundle, receipt, key=new_key(), timeout=None)

        target = route(
            "sessions", session, "bundle", receipt="true", allow_plain_text=allow_plain_text or None
        )
        return Call("GET", target, SavedBundle, timeout=None, save_as=Path(file), then=send_receipt)
