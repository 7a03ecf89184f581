"""Named tokens, kept as digests, and what each has used.

A name owns sessions and spending. Both outlive a revocation, so that a token can be replaced.
"""

import secrets
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, bindparam, exists, func, insert, select, update

from turnkeeper.api.auth import NAMED_PREFIX, SERVER, Caller, Grants, IssuedToken, NewToken, Token
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.store.database import Database
from turnkeeper.store.quotas import count_period, decode_grants, select_open_session_count, tokens
from turnkeeper.store.sign_ins import digest
from turnkeeper.store.tables import sessions

_VALID = select(*tokens.c["name", "role", "grants"]).where(tokens.c.revoked_at.is_(None))
_BY_DIGEST = _VALID.where(tokens.c.digest == bindparam("key"))
_BY_NAME = _VALID.where(tokens.c.name == bindparam("key"))


async def issue(database: Database, new: NewToken) -> IssuedToken:
    # 256 random bits: a slow hash would add nothing.
    secret = NAMED_PREFIX + secrets.token_urlsafe(32)
    grants = Grants(**{name: getattr(new, name) for name in Grants.__struct_fields__})
    row = {"digest": digest(secret), "role": new.role, "grants": msgspec.json.encode(grants)}
    owns_any = select(exists().where(sessions.c.owner == new.name))

    def job(connection: Connection) -> Token:
        named = tokens.c.name == new.name
        earlier = connection.execute(select(tokens).where(named).with_for_update()).first()
        issued = {**row, "created_at": time.time(), "revoked_at": None}
        if earlier is None:
            connection.execute(insert(tokens), {**issued, "name": new.name, "model_tokens": 0})
        elif earlier.revoked_at is None:
            raise TurnkeeperError.of("token_exists", f"There is already a token {new.name!r}.")
        elif (earlier.role, new.role) == ("admin", "member") and connection.scalar(owns_any):
            detail = f"{new.name!r} has sessions that it made as an admin, which a member must not get."
            raise TurnkeeperError.of("token_exists", detail, hint="Remove them, or pick another name.")
        else:
            connection.execute(update(tokens).where(named), issued)
        return _require_token(connection, new.name)

    return IssuedToken(**msgspec.structs.asdict(await database.write(job)), token=secret)


async def update_grants(database: Database, name: str, changes: Mapping[str, Any]) -> Token:
    """Change a token's grants. `changes` are fields of `Grants`, already checked."""

    def job(connection: Connection) -> Token:
        _require_token(connection, name)
        named = tokens.c.name == name
        saved = connection.execute(select(tokens.c.grants).where(named).with_for_update()).scalar_one()
        grants = msgspec.structs.replace(decode_grants(saved), **changes)
        connection.execute(update(tokens).where(named), {"grants": msgspec.json.encode(grants)})
        return _require_token(connection, name)

    return await database.write(job)


async def revoke(database: Database, name: str) -> Token:
    def job(connection: Connection) -> Token:
        _require_token(connection, name)
        first_time = func.coalesce(tokens.c.revoked_at, time.time())
        connection.execute(update(tokens).where(tokens.c.name == name).values(revoked_at=first_time))
        return _require_token(connection, name)

    return await database.write(job)


async def list_tokens(database: Database) -> list[Token]:
    return await database.read(_select_tokens)


async def find_by_digest(database: Database, token_digest: str) -> Caller | None:
    """Return a token's caller. None if the token is unknown or revoked."""
    return await _find_caller(database, _BY_DIGEST, token_digest)


async def find_by_name(database: Database, name: str | None) -> Caller | None:
    """Return the rights that a session's owner has now; None once its token is revoked."""
    return SERVER if name is None else await _find_caller(database, _BY_NAME, name)


async def _find_caller(database: Database, query: Select[*tuple[Any, ...]], key: str) -> Caller | None:
    row = await database.read(lambda connection: connection.execute(query, {"key": key}).first())
    return None if row is None else Caller(row.name, row.role == "admin", decode_grants(row.grants))


def _require_token(connection: Connection, name: str) -> Token:
    found = [] if "\0" in name else _select_tokens(connection, tokens.c.name == name)
    if not found:
        raise TurnkeeperError.of("token_not_found", f"There is no token {name!r}.")
    return found[0]


def _select_tokens(connection: Connection, *conditions: ColumnElement[bool]) -> list[Token]:
    query = select(tokens, select_open_session_count(tokens.c.name).scalar_subquery().label("sessions"))
    return [
        Token(
            **msgspec.structs.asdict(decode_grants(row.grants)),
            name=row.name,
            role=row.role,
            sessions=row.sessions,
            model_tokens=row.model_tokens,
            period_model_tokens=count_period(connection, row.name, decode_grants(row.grants).period),
            created_at=format_timestamp(row.created_at),
            revoked_at=row.revoked_at and format_timestamp(row.revoked_at),
        )
        for row in connection.execute(query.where(*conditions).order_by(tokens.c.name)).all()
    ]
