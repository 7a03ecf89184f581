"""Measures and frees the database's space on disk."""

from sqlalchemy import Connection, func, select

from turnkeeper.store.database import Database
from turnkeeper.store.tables import batches

# So many pages in one write, which turns wait behind.
VACUUM_PAGES = 2000


def measure_journal(connection: Connection, session_id: str) -> int:
    """Return the bytes that a session's records and events take."""
    size = func.length(batches.c.records) + func.coalesce(func.length(batches.c.events), 0)
    return int(connection.scalar(select(func.sum(size)).where(batches.c.session_id == session_id)) or 0)


async def vacuum(database: Database) -> None:
    """Give the pages of deleted rows back to the disk.

    SQLite keeps the pages of deleted rows until it is asked. PostgreSQL's own vacuum sees to them.
    """

    def free_some(connection: Connection) -> bool:
        before = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
        # Python's driver takes only the first step of this statement, which frees one page.
        for _ in range(min(before, VACUUM_PAGES)):
            connection.exec_driver_sql("PRAGMA incremental_vacuum(1)")
        return bool(0 < connection.exec_driver_sql("PRAGMA freelist_count").scalar_one() < before)

    if database.engine.dialect.name == "sqlite":
        while await database.write(free_some):
            pass
        # The file shrinks only at a checkpoint. This kind waits for no one.
        await database.read(lambda connection: connection.exec_driver_sql("PRAGMA wal_checkpoint").close())
