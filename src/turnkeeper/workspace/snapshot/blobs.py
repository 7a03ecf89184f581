"""A folder of contents, each named by its SHA-256, so that what has not changed is stored once."""

import hashlib
import os
from pathlib import Path
from typing import IO

CHUNK = 1 << 20


class Blobs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def add(self, content: IO[bytes]) -> str:
        digest = hashlib.sha256()
        draft = self.folder / "draft"
        with draft.open("wb") as file:
            while chunk := content.read(CHUNK):
                digest.update(chunk)
                file.write(chunk)
        os.replace(draft, self.path(digest.hexdigest()))
        return digest.hexdigest()

    def path(self, sha256: str) -> Path:
        return self.folder / sha256
