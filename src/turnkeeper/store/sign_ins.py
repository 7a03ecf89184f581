"""Browsers' sign-ins. A one-time code is traded for a secret that stands for the token which asked.

Only digests are stored. A sign-in has no rights of its own, so it ends when that token does.
"""

import hashlib
import secrets
import time

from sqlalchemy import Column, Connection, Double, Table, Text, delete, insert, select, update

from turnkeeper.store.database import Database
from turnkeeper.store.tables import metadata, required

CODE_SECONDS = 10 * 60
SECRET_SECONDS = 30 * 86400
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


async def trade_code(database: Database, code: str) -> str | None:
    """Return the browser's secret, unless the code is unknown, spent or too old."""
    # Anyone may call this, so a wrong code must not reach the writer.
    if not code.startswith(CODE_PREFIX) or await _find_issuer(database, code) is None:
        return None
    secret = SECRET_PREFIX + secrets.token_urlsafe(32)
    trade = (
        update(sign_ins)
        .where(sign_ins.c.digest == digest(code))
        .values(digest=digest(secret), expires_at=time.time() + SECRET_SECONDS)
    )
    return secret if await database.write(lambda connection: connection.execute(trade).rowcount) else None


async def resolve_digest(database: Database, bearer: str) -> str:
    """Return the digest of the token whose rights a bearer has: its own, unless it is a browser's secret."""
    issuer = await _find_issuer(database, bearer) if bearer.startswith(SECRET_PREFIX) else None
    return issuer or digest(bearer)


async def sign_out(database: Database, secret: str) -> None:
    statement = delete(sign_ins).where(sign_ins.c.digest == digest(secret))
    await database.write(lambda connection: connection.execute(statement).close())


async def _find_issuer(database: Database, proof: str) -> str | None:
    query = select(sign_ins.c.token_digest).where(
        sign_ins.c.digest == digest(proof), sign_ins.c.expires_at > time.time()
    )
    issuer: str | None = await database.read(lambda connection: connection.scalar(query))
    return issuer
