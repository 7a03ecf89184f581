"""A cluster's vault: rows that only holders of the `vault_key` setting can read."""

from sqlalchemy import Connection, bindparam, delete, select
from sqlalchemy.dialects.postgresql import insert

from turnkeeper.store.cipher import Cipher, key_fault
from turnkeeper.store.cluster_tables import sealed
from turnkeeper.store.database import Database

# A row that the first process with a key writes, so that one with another key is refused as it starts.
_PROOF = ("", "proof")

_THE_ROW = (sealed.c.session_id == bindparam("session")) & (sealed.c.key == bindparam("name"))
_GET = select(sealed.c.value).where(_THE_ROW)
_DISCARD = delete(sealed).where(_THE_ROW)


class SharedVault:
    def __init__(self, database: Database, cipher: Cipher) -> None:
        self._database, self._cipher = database, cipher
        database.write_now(self._check_key)

    async def put(self, session_id: str, key: str, value: bytes) -> None:
        if not self._cipher.has_key:
            raise key_fault(
                "The request holds a secret, and this cluster has no `vault_key` to seal it with."
            )
        row = self._row(session_id, key, value)
        statement = insert(sealed).values(row).on_conflict_do_update(constraint=sealed.primary_key, set_=row)
        await self._database.write(lambda connection: connection.execute(statement).close())

    async def get(self, session_id: str, key: str) -> bytes | None:
        return await self._database.read(lambda connection: self._open(connection, session_id, key))

    async def discard(self, session_id: str, key: str) -> None:
        row = {"session": session_id, "name": key}
        await self._database.write(lambda connection: connection.execute(_DISCARD, row).close())

    async def clear(self, session_id: str) -> None:
        statement = delete(sealed).where(sealed.c.session_id == session_id)
        await self._database.write(lambda connection: connection.execute(statement).close())

    def _check_key(self, connection: Connection) -> None:
        if self._cipher.has_key:
            connection.execute(insert(sealed).values(self._row(*_PROOF, b"")).on_conflict_do_nothing())
        self._open(connection, *_PROOF)

    def _row(self, session_id: str, key: str, value: bytes) -> dict[str, str | bytes]:
        return {"session_id": session_id, "key": key, "value": self._cipher.seal(value, session_id, key)}

    def _open(self, connection: Connection, session_id: str, key: str) -> bytes | None:
        box = connection.scalar(_GET, {"session": session_id, "name": key})
        return None if box is None else self._cipher.open(box, session_id, key)
