"""Where values rest whole while the database has only their redacted copies."""

import asyncio
import shutil
from pathlib import Path
from typing import Protocol

from turnkeeper.api.errors import TurnkeeperError, is_disk_full
from turnkeeper.files import write_private
from turnkeeper.settings import Settings
from turnkeeper.store.database import Job


class Vault(Protocol):
    async def put(self, session_id: str, key: str, value: bytes) -> None: ...

    async def stage(self, session_id: str, key: str, value: bytes) -> Job[None] | None:
        """Keep a value for a coming commit: either now, or by a job that the commit must run."""

    async def get(self, session_id: str, key: str) -> bytes | None: ...

    async def list_keys(self, session_id: str) -> set[str]: ...

    async def discard(self, session_id: str, key: str) -> None: ...

    async def clear(self, session_id: str) -> None: ...


class FileVault:
    """Files of mode 0600 in each session's folder."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def put(self, session_id: str, key: str, value: bytes) -> None:
        try:
            await asyncio.to_thread(write_private, self._folder(session_id) / key, value)
        except OSError as error:
            code = "store_full" if is_disk_full(error) else "store_unavailable"
            raise TurnkeeperError.of(code, f"The vault of {session_id} cannot be written: {error}") from error

    async def stage(self, session_id: str, key: str, value: bytes) -> None:
        await self.put(session_id, key, value)

    async def list_keys(self, session_id: str) -> set[str]:
        return {path.name for path in self._folder(session_id).glob("*")}

    async def get(self, session_id: str, key: str) -> bytes | None:
        try:
            return (self._folder(session_id) / key).read_bytes()
        except FileNotFoundError:
            return None

    async def discard(self, session_id: str, key: str) -> None:
        (self._folder(session_id) / key).unlink(missing_ok=True)

    async def clear(self, session_id: str) -> None:
        shutil.rmtree(self._folder(session_id), ignore_errors=True)

    def _folder(self, session_id: str) -> Path:
        return self._settings.session_folder(session_id) / "vault"
