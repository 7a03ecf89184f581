"""Browsers' sign-ins. A one-time code is traded for a secret that stands for the token which asked.

Only digests are stored. A sign-in has no rights of its own, so it ends when that token does.
"""

import hashlib
import secrets
import time

from sqlalchemy import Column, Connection, Double, Table, Text, delete, insert, select, update

from turnkeeper.api.auth import Caller, SignIn
from turnkeeper.api.events import format_timestamp
from turnkeeper.store.database import Database
from turnkeeper.store.quotas import tokens
from turnkeeper.store.tables import metadata, required

CODE_SECONDS = 10 * 60
SECRET_SECONDS = 30 * 86400
MAX_USER_AGENT = 300
# A sign-in's id is so many digits of its digest.
ID_LENGTH = 16
# They keep a code from being used as a secret, and a secret from being traded as a code.
CODE_PREFIX = "tkc_"
SECRET_PREFIX = "tkb_"

sign_ins = Table(
    "sign_ins",
    metadata,
    # Of the code, and once that is traded, of the secret.
    Column("digest", Text, primary_key=True),
    required("token_digest", Text),
    required("expires_at", Double),
    # Null until the code is traded.
    Column("signed_in_at", Double),
    Column("user_agent", Text),
)


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


async def issue_code(database: Database, token_digest: str) -> str:
    code = CODE_PREFIX + secrets.token_urlsafe(24)
    now = time.time()

    def job(connection: Connection) -> None:
        connection.execute(delete(sign_ins).where(sign_ins.c.expires_at < now))
        row = {"digest": digest(code), "token_digest": token_digest, "expires_at": now + CODE_SECONDS}
        connection.execute(insert(sign_ins), row)

    await database.write(job)
    return code


async def trade_code(database: Database, code: str, user_agent: str = "") -> str | None:
    """Return the browser's secret, unless the code is unknown, spent or too old."""
    # Anyone may call this, so a wrong code must not reach the writer.
    if not code.startswith(CODE_PREFIX) or await _find_issuer(database, code) is None:
        return None
    secret = SECRET_PREFIX + secrets.token_urlsafe(32)
    trade = (
        update(sign_ins)
        .where(sign_ins.c.digest == digest(code))
        .values(digest=digest(secret), expires_at=time.time() + SECRET_SECONDS)
        .values(signed_in_at=time.time(), user_agent=user_agent[:MAX_USER_AGENT] or None)
    )
    return secret if await database.write(lambda connection: connection.execute(trade).rowcount) else None


async def resolve_digest(database: Database, bearer: str) -> str:
    """Return the digest of the token whose rights a bearer has: its own, unless it is a browser's secret."""
    issuer = await _find_issuer(database, bearer) if bearer.startswith(SECRET_PREFIX) else None
    return issuer or digest(bearer)


async def sign_out(database: Database, secret: str) -> None:
    statement = delete(sign_ins).where(sign_ins.c.digest == digest(secret))
    await database.write(lambda connection: connection.execute(statement).close())


async def list_visible(database: Database, caller: Caller, server_token: str, bearer: str) -> list[SignIn]:
    """List the sign-ins that still work, newest first. A member gets those of their own token."""
    is_valid = (tokens.c.digest == sign_ins.c.token_digest) & tokens.c.revoked_at.is_(None)
    query = (
        select(sign_ins, tokens.c.name)
        .outerjoin(tokens, is_valid)
        .where(sign_ins.c.signed_in_at.is_not(None), sign_ins.c.expires_at > time.time())
        .where(tokens.c.name.is_not(None) | (sign_ins.c.token_digest == digest(server_token)))
        .order_by(sign_ins.c.signed_in_at.desc())
    )
    if caller.owner:
        query = query.where(tokens.c.name == caller.owner)
    return [
        SignIn(
            id=row.digest[:ID_LENGTH],
            token=row.name,
            user_agent=row.user_agent,
            created_at=format_timestamp(row.signed_in_at),
            expires_at=format_timestamp(row.expires_at),
            current=row.digest == digest(bearer),
        )
        for row in await database.read(lambda connection: connection.execute(query).all())
    ]


async def end(database: Database, sign_in: SignIn) -> None:
    statement = delete(sign_ins).where(sign_ins.c.digest.startswith(sign_in.id))
    await database.write(lambda connection: connection.execute(statement).close())


async def _find_issuer(database: Database, proof: str) -> str | None:
    query = select(sign_ins.c.token_digest).where(
        sign_ins.c.digest == digest(proof), sign_ins.c.expires_at > time.time()
    )
    issuer: str | None = await database.read(lambda connection: connection.scalar(query))
    return issuer
