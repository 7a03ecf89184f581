"""Makes a request that carries an `Idempotency-Key` happen once."""

import hashlib
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.store.tables import idempotency_keys as keys


class Repeated(Exception):
    """The same request was made before; this is what it made."""

    def __init__(self, session_id: str, turn_id: str | None) -> None:
        self.session_id = session_id
        self.turn_id = turn_id


@dataclass(frozen=True)
class IdempotencyKey:
    scope: str
    key: str
    digest: str

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:21]

    def refuse_repeat(self, connection: Connection) -> None:
        seen = connection.execute(
            select(keys).where(keys.c.scope == self.scope, keys.c.key == self.key)
        ).first()
        if seen is None:
            return
        if seen.digest != self.digest:
            raise TurnkeeperError.of("idempotency_conflict", f"The key {self.key!r} came with another body.")
        raise Repeated(seen.session_id, seen.turn_id)


def remember(connection: Connection, once: IdempotencyKey, session_id: str, turn_id: str | None) -> None:
    connection.execute(insert(keys), {**vars(once), "session_id": session_id, "turn_id": turn_id})
