"""Copies files and folders between this machine and a session's workspace."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

import click

from turnkeeper.api.files import FileInfo, is_reserved, split_path
from turnkeeper.cli.output import note, noting_backup
from turnkeeper.client import Client, TurnkeeperError


class Copier:
    """Copies files, and remembers what it did."""

    def __init__(self, client: Client, session: str, recursive: bool) -> None:
        self._client = client
        self._session = session
        self._recursive = recursive
        self.copied: list[dict[str, object]] = []
        self.skipped: list[str] = []
        self.size = 0

    def upload(self, source: Path, target: str) -> None:
        """Copy to `target`, or into it if it is a folder."""
        if not source.exists():
            raise click.UsageError(f"{source} does not exist.")
        if not target or target.endswith("/") or self._is_folder(target):
            target = posixpath.join(target, _name_within_target(str(source)))
        if source.is_dir():
            self._require_recursive(str(source))
            self._upload_folder(source, target)
        elif source.is_file():
            self.upload_file(source, target, os.access(source, os.X_OK))
        else:
            raise click.UsageError(f"{source} is not a regular file. To read a pipe, name `-`.")

    def upload_file(self, source: Path, target: str, executable: bool | None) -> None:
        uploaded = self._client.upload_file(self._session, target, source, executable=executable)
        self._count(uploaded.path, uploaded.size, status=uploaded.status, trash=uploaded.trash)
        if uploaded.trash:
            note(f"The {uploaded.path} that was there is in the trash, as {uploaded.trash}.")

    def download(self, source: str, target: str) -> None:
        """Copy to `target`, or into it if it is a folder."""
        local = Path(target)
        if target.endswith("/") or local.is_dir():
            local /= _name_within_target(source)
        if self._is_folder(source):
            self._require_recursive(source or ".")
            self._download_folder(source, local)
        else:
            self._download_file(next(self._list(source)), local)

    def _upload_folder(self, folder: Path, target: str) -> None:
        for entry in sorted(folder.iterdir()):
            path = posixpath.join(target, entry.name)
            shown_name = os.fsencode(entry.name).decode(errors="backslashreplace")
            has_usable_name = shown_name == entry.name and not is_reserved(entry.name)
            if entry.is_symlink() or not has_usable_name or not (entry.is_dir() or entry.is_file()):
                self.skipped.append(str(folder / shown_name))
            elif entry.is_dir():
                self._upload_folder(entry, path)
            else:
                self.upload_file(entry, path, os.access(entry, os.X_OK))

    def _download_folder(self, source: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for entry in self._list(source):
            local = folder / split_path(entry.path)[-1]
            # A link of the user's could lead the agent's files anywhere.
            if entry.kind == "folder" and not local.is_symlink():
                self._download_folder(entry.path, local)
            elif entry.kind == "file":
                self._download_file(entry, local)
            else:
                self.skipped.append(entry.path)

    def _download_file(self, entry: FileInfo, local: Path) -> None:
        # A private file stays private.
        permissions = local.stat().st_mode & 0o666 if local.is_file() else 0o666 & ~_read_umask()
        with noting_backup(local):
            self._client.download_file(self._session, entry.path, local)
        if entry.executable:
            # Whoever may read it may run it.
            permissions |= (permissions & 0o444) >> 2
        local.chmod(permissions)
        self._count(str(local), local.stat().st_size)

    def _list(self, path: str) -> Iterator[FileInfo]:
        page = self._client.list_files(self._session, path)
        yield from page.items
        while page.next:
            page = self._client.list_files(self._session, path, cursor=page.next)
            yield from page.items

    def _is_folder(self, path: str) -> bool:
        try:
            found = self._client.list_files(self._session, path, limit=1).items
        except TurnkeeperError as error:
            if error.code != "file_not_found":
                raise
            return False
        return not found or split_path(found[0].path) != split_path(path)

    def _require_recursive(self, path: str) -> None:
        if not self._recursive:
            raise click.UsageError(f"{path} is a folder. Copy it with -r.")

    def _count(self, path: str, size: int, **facts: object) -> None:
        self.copied.append({"path": path, "size": size, **facts})
        self.size += size


def _name_within_target(source: str) -> str:
    """Return the name that a source gets in a folder. `.` has none, so its files go straight there."""
    name = posixpath.basename(source.rstrip("/"))
    return "" if name in (".", "..") else name


def _read_umask() -> int:
    umask = os.umask(0o077)
    os.umask(umask)
    return umask
