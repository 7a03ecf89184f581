"""Reads a rig's database directly, to compare the product's answers with."""

import sqlite3
from contextlib import closing

import zstandard


def query(rig, statement, *parameters):
    with closing(sqlite3.connect(rig.data / "turnkeeper.db", timeout=60)) as database, database:
        return database.execute(statement, parameters).fetchall()


def journal(rig, session):
    rows = query(rig, "SELECT records FROM batches WHERE session_id = ? ORDER BY last_record", session)
    return [record for (packed,) in rows for record in zstandard.decompress(packed).split(b"\n")]
