"""Measures and frees the database's space on disk."""

from sqlalchemy import Connection, func, select

from turnkeeper.store.tables import batches


def measure_journal(connection: Connection, session_id: str) -> int:
    """Return the bytes that a session's records and events take."""
    size = func.length(batches.c.records) + func.coalesce(func.length(batches.c.events), 0)
    return int(connection.scalar(select(func.sum(size)).where(batches.c.session_id == session_id)) or 0)
