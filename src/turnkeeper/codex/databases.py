"""Blank copies of Codex's SQLite files, for new homes.

Creating them is two thirds of a Codex's start. The copies are taken from a Codex of the same binary
that has no thread yet, so they hold nothing of any session.
"""

import contextlib
import hashlib
import shutil
import sqlite3
import tempfile
from pathlib import Path

from turnkeeper.files import remove_tree, sync

# Codex logs every delta, which costs a fifth of its time in a stream. Nobody reads a disposable home's log.
_DROP_LOGS = """
DELETE FROM logs;
CREATE TRIGGER IF NOT EXISTS turnkeeper_drops_logs BEFORE INSERT ON logs BEGIN SELECT RAISE(IGNORE); END;
"""


def blanks_folder(homes: Path, binary: Path) -> Path:
    status = binary.stat()
    identity = repr((binary, status.st_size, status.st_mtime_ns)).encode()
    return homes.parent / "codex-databases" / hashlib.sha256(identity).hexdigest()[:16]


def give_blanks(blanks: Path, codex_home: Path) -> None:
    for database in blanks.glob("*.sqlite"):
        shutil.copyfile(database, codex_home / database.name)


def keep_blanks(codex_home: Path, blanks: Path) -> None:
    """It blocks. If it fails, the next Codex only creates its own."""
    with contextlib.suppress(OSError, sqlite3.Error):
        blanks.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=blanks.parent))
        try:
            for database in codex_home.glob("*.sqlite"):
                _copy(database, draft / database.name)
            draft.rename(blanks)
        finally:
            remove_tree(draft)


def _copy(database: Path, target: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(database)) as live,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        copy.execute("PRAGMA synchronous=OFF")
        live.backup(copy)
        if database.name.startswith("logs"):
            copy.executescript(_DROP_LOGS)
    sync(target)
