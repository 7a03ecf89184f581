"""Counts what a token's sessions use, in the transactions that use it."""

import time
from datetime import date, timedelta

import msgspec
from msgspec.structs import replace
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

from turnkeeper.api.auth import Grants, Period
from turnkeeper.api.errors import Problem, TurnkeeperError, problem
from turnkeeper.store.prepared import Prepared
from turnkeeper.store.tables import metadata, required, sessions
from turnkeeper.store.usage import count_spending, to_day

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


def _find_bounds(period: Period) -> tuple[date, date]:
    """Return the first day of the current period, and that of the next."""
    today = to_day(time.time())
    if period == "day":
        return today, today + timedelta(1)
    first = today.replace(day=1)
    return first, (first + timedelta(31)).replace(day=1)


def count_period(connection: Connection, owner: str, period: Period | None) -> int | None:
    """Return the model tokens that the owner has used in the current period; None with no period."""
    return count_spending(connection, owner, _find_bounds(period)[0]) if period else None


def _read_quota(connection: Connection, owner: str) -> tuple[int, int, Period | None] | None:
    """Return the model tokens that the owner has used, its limit and its period; None with no limit."""
    row = connection.execute(
        select(*tokens.c["grants", "model_tokens"]).where(tokens.c.name == owner)
    ).first()
    if row is None or (limit := (grants := decode_grants(row.grants)).max_model_tokens) is None:
        return None
    in_period = count_period(connection, owner, grants.period)
    return row.model_tokens if in_period is None else in_period, limit, grants.period


def count_left(connection: Connection, owner: str) -> int | None:
    """Return the model tokens that the owner may still use; None with no limit."""
    quota = _read_quota(connection, owner)
    return quota[1] - quota[0] if quota else None


def check_quota(connection: Connection, owner: str) -> Problem | None:
    """Return why the owner's sessions may not call the model any more, if they may not."""
    if (quota := _read_quota(connection, owner)) is None:
        return None
    used, limit, period = quota
    if used < limit:
        return None
    detail = f"The token {owner!r} has used {used:,} of its {limit:,} model tokens"
    if period is None:
        hint = "An admin can raise the limit."
        return problem("quota_exceeded", f"{detail}.", hint=hint, limit="max_model_tokens")
    resets_at = f"{_find_bounds(period)[1]}T00:00:00.000Z"
    error = problem(
        "quota_exceeded",
        f"{detail} for this {period}.",
        hint=f"Go on after {resets_at}, or ask an admin to raise the limit.",
        limit="max_model_tokens",
        resets_at=resets_at,
    )
    return replace(error, retryable=True)
