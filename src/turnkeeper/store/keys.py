"""Which keys a cluster's database is sealed with, and changing them.

Each key that has sealed anything has a proof: a row of the vault that belongs to no session.
"""

from functools import partial

from sqlalchemy import Column, Connection, Executable, delete, func, select, tuple_, update
from sqlalchemy.dialects.postgresql import insert

from turnkeeper.store.cipher import HEADER_BYTES, Cipher
from turnkeeper.store.cluster_tables import saved_pieces, saves, sealed
from turnkeeper.store.database import Database

ROWS_PER_READ = 16
_PROOFS = sealed.c.session_id == ""


def require_keys(database: Database, cipher: Cipher) -> None:
    """Refuse a process that could not decrypt all that is stored. It blocks, so it is for start-up."""

    def check(connection: Connection) -> None:
        # Or the first two processes of a new cluster could each bring a key of their own.
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext("turnkeeper keys"))))
        for *label, box in connection.execute(select(sealed).where(_PROOFS)):
            cipher.open(box, *label)
        label = ["", cipher.header.hex()]
        connection.execute(insert(sealed).values((*label, cipher.seal(b"", *label))).on_conflict_do_nothing())

    database.write_now(check)


async def rekey(database: Database, cipher: Cipher) -> int:
    """Seal anew what the spare key sealed, while the cluster runs. Returns how many rows that was."""
    count = 0
    for box in (sealed.c.value, saves.c.manifest, saved_pieces.c.data):
        after = None
        while labels := await _reseal_some(database, cipher, box, after):
            count = count + len(labels)
            after = labels[-1]
    retire = delete(sealed).where(_PROOFS, sealed.c.key != cipher.header.hex())
    await database.write(partial(_run, retire))
    return count


async def _reseal_some(
    database: Database, cipher: Cipher, box: Column[bytes], after: list[object] | None
) -> list[list[object]]:
    key = tuple_(*box.table.primary_key)
    stale = select(*key, box).where(
        func.substr(box, 1, HEADER_BYTES) != cipher.header, box.table.c.session_id != ""
    )
    query = (stale.where(key > tuple(after)) if after else stale).order_by(*key).limit(ROWS_PER_READ)
    rows = await database.read(lambda connection: connection.execute(query).all())
    for *label, old in rows:
        # A row that a turn has written meanwhile has the new key already.
        swap = update(box.table).where(key == tuple(label), box == old)
        swap = swap.values({box: cipher.seal(cipher.open(old, *label), *label)})
        await database.write(partial(_run, swap))
    return [label for *label, _ in rows]


def _run(statement: Executable, connection: Connection) -> None:
    connection.execute(statement)
