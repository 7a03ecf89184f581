"""Where values rest whole while the database has only their redacted copies."""

import asyncio
import shutil
from pathlib import Path
from typing import Protocol

from turnkeeper.files import write_private
from turnkeeper.settings import Settings


class Vault(Protocol):
    async def put(self, session_id: str, key: str, value: bytes) -> None: ...

    async def get(self, session_id: str, key: str) -> bytes | None: ...

    async def discard(self, session_id: str, key: str) -> None: ...

    async def clear(self, session_id: str) -> None: ...


class FileVault:
    """Files of mode 0600 in each session's folder."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def put(self, session_id: str, key: str, value: bytes) -> None:
        await asyncio.to_thread(write_private, self._folder(session_id) / key, value)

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
