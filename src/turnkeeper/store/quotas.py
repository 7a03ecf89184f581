"""Counts what a token's sessions use, in the transactions that use it."""

import msgspec
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    LargeBinary,
    Select,
    Table,
    Text,
    bindparam,
    func,
    select,
    update,
)

from turnkeeper.api.auth import Grants
from turnkeeper.api.errors import Problem, TurnkeeperError, problem
from turnkeeper.store.prepared import Prepared
from turnkeeper.store.tables import metadata, required, sessions

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    required("role", Text),
    required("grants", LargeBinary),
    required("model_tokens", BigInteger),
    required("created_at", Double),
    Column("revoked_at", Double),
)

decode_grants = msgspec.json.Decoder(Grants).decode

_CHARGE = Prepared(
    update(tokens)
    .where(
        tokens.c.name
        == select(sessions.c.owner).where(sessions.c.id == bindparam("session")).scalar_subquery()
    )
    .values(model_tokens=tokens.c.model_tokens + bindparam("spent"))
)


def select_open_session_count(owner: str | ColumnElement[str]) -> Select[int]:
    return select(func.count()).where(sessions.c.owner == owner, sessions.c.state_name != "closed")


def require_room(connection: Connection, owner: str) -> None:
    """Refuse one more session. The token's row lock keeps two requests from taking the last place."""
    grants = connection.scalar(select(tokens.c.grants).where(tokens.c.name == owner).with_for_update())
    limit = decode_grants(grants).max_sessions if grants else None
    if limit is not None and connection.execute(select_open_session_count(owner)).scalar_one() >= limit:
        detail = f"The token {owner!r} may have {limit:,} open sessions."
        raise TurnkeeperError.of("quota_exceeded", detail, limit="max_sessions")


def charge(connection: Connection, session_id: str, model_tokens: int) -> None:
    _CHARGE.run(connection, session=session_id, spent=model_tokens)


def check_quota(connection: Connection, owner: str) -> Problem | None:
    """Return why the owner's sessions may not call the model any more, if they may not."""
    row = connection.execute(
        select(*tokens.c["grants", "model_tokens"]).where(tokens.c.name == owner)
    ).first()
    if (
        row is None
        or (limit := decode_grants(row.grants).max_model_tokens) is None
        or row.model_tokens < limit
    ):
        return None
    detail = f"The token {owner!r} has used {row.model_tokens:,} of its {limit:,} model tokens."
    return problem("quota_exceeded", detail, hint="An admin can raise the limit.", limit="max_model_tokens")
