"""Blank copies of Codex's SQLite files, for new homes.

Creating them is two thirds of a Codex's start, and part of the wait for its first token. They are made
once, from a home that has run a turn, and only for the bundled binary, whose tables we know.
"""

import contextlib
import shutil
import sqlite3
import tempfile
from pathlib import Path

from turnkeeper.codex.binary import is_bundled
from turnkeeper.files import remove_tree, sync

# The tables that Codex fills as it creates them. No row of any other is copied.
_SEEDED = ("_sqlx_migrations", "backfill_state", "thread_sections", "consolidation_progress")
# Codex logs every delta, which takes a fifth of its time in a stream. Nobody reads a disposable home's log.
_DROP_LOGS = "CREATE TRIGGER turnkeeper_drops_logs BEFORE INSERT ON logs BEGIN SELECT RAISE(IGNORE); END"


def _templates_folder(homes: Path, binary: Path) -> Path:
    status = binary.stat()
    return homes.parent / "codex-databases" / f"{status.st_size}-{status.st_mtime_ns}"


def copy_templates(homes: Path, binary: Path, codex_home: Path) -> None:
    for database in _templates_folder(homes, binary).glob("*.sqlite") if is_bundled(binary) else ():
        shutil.copyfile(database, codex_home / database.name)


def save_templates(homes: Path, binary: Path, codex_home: Path) -> None:
    """Save blank copies of a home's databases.

    It blocks. If it fails, the next Codex only creates its own.
    """
    with contextlib.suppress(OSError, sqlite3.Error):
        if not is_bundled(binary) or (blanks := _templates_folder(homes, binary)).exists():
            return
        blanks.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=blanks.parent))
        try:
            for database in codex_home.glob("*.sqlite"):
                _copy_blank(database, draft / database.name)
            draft.rename(blanks)
        finally:
            remove_tree(draft)


def _copy_blank(database: Path, target: Path) -> None:
    with contextlib.closing(sqlite3.connect(target, isolation_level=None)) as blank:
        blank.executescript("PRAGMA synchronous=OFF; PRAGMA auto_vacuum=INCREMENTAL")
        blank.execute("ATTACH ? AS used", [str(database)])
        blank.execute("BEGIN")
        schema = "SELECT name, sql FROM used.sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY rowid"
        for name, statement in blank.execute(schema).fetchall():
            blank.execute(statement)
            if name in _SEEDED:
                blank.execute(f"INSERT INTO main.{name} SELECT * FROM used.{name}")
            elif name == "logs":
                blank.execute(_DROP_LOGS)
        blank.execute("COMMIT")
        blank.execute("PRAGMA main.journal_mode=WAL")
    sync(target)
