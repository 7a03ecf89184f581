"""A cluster's vault: rows that only holders of the `vault_key` setting can read."""

from typing import TYPE_CHECKING

from sqlalchemy import bindparam, delete, select
from sqlalchemy.dialects.postgresql import insert

from turnkeeper.store.cluster_tables import sealed
from turnkeeper.store.database import Database, Job

if TYPE_CHECKING:
    # It needs the `cluster` extra, and every server imports this module.
    from turnkeeper.store.cipher import Cipher

_THE_ROW = (sealed.c.session_id == bindparam("session")) & (sealed.c.key == bindparam("name"))
_GET = select(sealed.c.value).where(_THE_ROW)
_KEYS = select(sealed.c.key).where(sealed.c.session_id == bindparam("session"))
_DISCARD = delete(sealed).where(_THE_ROW)


class SharedVault:
    def __init__(self, database: Database, cipher: "Cipher") -> None:
        self._database = database
        self._cipher = cipher

    async def put(self, session_id: str, key: str, value: bytes) -> None:
        await self._database.write(await self.stage(session_id, key, value))

    async def stage(self, session_id: str, key: str, value: bytes) -> Job[None]:
        row = {"session_id": session_id, "key": key, "value": self._cipher.seal(value, session_id, key)}
        statement = insert(sealed).values(row)
        statement = statement.on_conflict_do_update(
            constraint=sealed.primary_key, set_={"value": statement.excluded.value}
        )
        return lambda connection: connection.execute(statement).close()

    async def list_keys(self, session_id: str) -> set[str]:
        return await self._database.read(
            lambda connection: set(connection.scalars(_KEYS, {"session": session_id}))
        )

    async def get(self, session_id: str, key: str) -> bytes | None:
        row = {"session": session_id, "name": key}
        box = await self._database.read(lambda connection: connection.scalar(_GET, row))
        return None if box is None else self._cipher.open(box, session_id, key)

    async def discard(self, session_id: str, key: str) -> None:
        row = {"session": session_id, "name": key}
        await self._database.write(lambda connection: connection.execute(_DISCARD, row).close())

    async def clear(self, session_id: str) -> None:
        statement = delete(sealed).where(sealed.c.session_id == session_id)
        await self._database.write(lambda connection: connection.execute(statement).close())


async def clear_between(database: Database, first_id: str, last_id: str) -> None:
    """Delete all that is kept under the ids in a range."""
    statement = delete(sealed).where(sealed.c.session_id.between(first_id, last_id))
    await database.write(lambda connection: connection.execute(statement).close())
