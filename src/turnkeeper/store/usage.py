"""Keeps what sessions spend each day, and each login's usage windows. Both outlive the sessions."""

import time
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Index,
    LargeBinary,
    Row,
    Table,
    Text,
    func,
    select,
    text,
)

from turnkeeper.api.events import format_timestamp
from turnkeeper.api.plans import PlanUsage, UsageWindow
from turnkeeper.api.sessions import Usage
from turnkeeper.api.usage import DayUsage, OwnerUsage, SessionUsage, UsageReport
from turnkeeper.journal.state import State
from turnkeeper.store.database import Database
from turnkeeper.store.prepared import Prepared
from turnkeeper.store.tables import metadata, required, sessions

_COUNTS = Usage.__struct_fields__

daily_usage = Table(
    "daily_usage",
    metadata,
    # A date in UTC, such as 2027-01-31.
    Column("day", Text, primary_key=True),
    # No foreign key, since the row outlives its session.
    Column("session_id", Text, primary_key=True),
    Column("name", Text),
    Column("owner", Text),
    Column("login", Text),
    *(required(count, BigInteger) for count in _COUNTS),
    Index("daily_usage_by_owner", "owner", "day"),
)

logins = Table("logins", metadata, Column("id", Text, primary_key=True), required("plan", LargeBinary))

# As text, since SQLAlchemy has no upsert that serves both databases.
_ADD_SPENDING = Prepared(
    text(
        f"INSERT INTO daily_usage (day, session_id, name, owner, login, {', '.join(_COUNTS)}) "
        f"SELECT :day, id, name, owner, :login, {', '.join(f':{count}' for count in _COUNTS)} "
        "FROM sessions WHERE id = :session "
        "ON CONFLICT (day, session_id) DO UPDATE SET login = excluded.login, "
        + ", ".join(f"{count} = daily_usage.{count} + excluded.{count}" for count in _COUNTS)
    )
)
_SAVE_PLAN = Prepared(
    text(
        "INSERT INTO logins (id, plan) VALUES (:id, :plan) "
        "ON CONFLICT (id) DO UPDATE SET plan = excluded.plan"
    )
)
_SUMS = [func.sum(daily_usage.c[count]).label(count) for count in _COUNTS]
_LARGEST_FIRST = func.sum(daily_usage.c.total_tokens).desc()


def to_day(seconds: float) -> date:
    return datetime.fromtimestamp(seconds, UTC).date()


def add_spending(connection: Connection, state: State, spent: Usage, now: float) -> None:
    day = to_day(now).isoformat()
    _ADD_SPENDING.run(connection, day=day, session=state.session_id, login=state.login, **asdict(spent))


def save_plan(connection: Connection, plan: PlanUsage) -> None:
    _SAVE_PLAN.run(connection, id=plan.login, plan=msgspec.json.encode(plan))


def count_spending(connection: Connection, owner: str, since: date) -> int:
    """Return the model tokens that a named token's sessions have used from a day on."""
    wanted = (daily_usage.c.owner == owner, daily_usage.c.day >= since.isoformat())
    return int(connection.scalar(select(func.sum(daily_usage.c.total_tokens)).where(*wanted)) or 0)


async def load_plans(database: Database, ids: Iterable[str | None]) -> dict[str, PlanUsage]:
    """Return what is known of these logins, by id."""
    if not (wanted := set(filter(None, ids))):
        return {}
    plans = await database.read(lambda connection: _select_plans(connection, logins.c.id.in_(wanted)))
    return {plan.login: plan for plan in plans}


async def build_report(database: Database, owner: str | None, *, days: int, limit: int) -> UsageReport:
    """Sum the last `days` days, for one owner or for all. It lists at most `limit` sessions."""
    since = (to_day(time.time()) - timedelta(days - 1)).isoformat()
    column = daily_usage.c
    wanted = [column.day >= since, column.owner == owner] if owner else [column.day >= since]
    used_logins = [logins.c.id.in_(select(column.login).where(*wanted))] if owner else []

    def read(connection: Connection) -> UsageReport:
        sums = select(*_SUMS).where(*wanted)
        day_rows = connection.execute(sums.add_columns(column.day).group_by(column.day).order_by(column.day))
        by_day = [DayUsage(row.day, _to_usage(row)) for row in day_rows]
        named = (*column["session_id", "name", "owner"], sessions.c.id)
        by_session = sums.add_columns(*named).outerjoin_from(
            daily_usage, sessions, sessions.c.id == column.session_id
        )
        by_session = by_session.group_by(*named).order_by(_LARGEST_FIRST, column.session_id).limit(limit)
        by_owner = sums.add_columns(column.owner).group_by(column.owner).order_by(_LARGEST_FIRST)
        return UsageReport(
            since=since,
            plans=_select_plans(connection, *used_logins),
            total=sum((day.usage for day in by_day), Usage()),
            days=by_day,
            sessions=[
                SessionUsage(row.session_id, row.name, row.owner, row.id is None, _to_usage(row))
                for row in connection.execute(by_session)
            ],
            tokens=[OwnerUsage(row.owner, _to_usage(row)) for row in connection.execute(by_owner)],
        )

    return await database.read(read)


def _to_usage(row: Row[*tuple[Any, ...]]) -> Usage:
    return Usage(*map(int, row[: len(_COUNTS)]))


def _select_plans(connection: Connection, *conditions: ColumnElement[bool]) -> list[PlanUsage]:
    stored = connection.scalars(select(logins.c.plan).where(*conditions).order_by(logins.c.id))
    return [_apply_resets(msgspec.json.decode(plan, type=PlanUsage)) for plan in stored]


def _apply_resets(plan: PlanUsage) -> PlanUsage:
    """Empty the windows that have reset since they were reported."""
    now = format_timestamp(time.time())
    windows = [
        UsageWindow(0, window.minutes, None) if window.resets_at and window.resets_at <= now else window
        for window in plan.windows
    ]
    limited_until = plan.limited_until if plan.limited_until and plan.limited_until > now else None
    return replace(plan, windows=windows, limited_until=limited_until)
