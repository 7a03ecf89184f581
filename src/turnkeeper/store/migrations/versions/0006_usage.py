"""Spending by day, and each login's usage windows."""

import json
from collections import Counter, defaultdict

from alembic import op
from sqlalchemy import BigInteger, Column, LargeBinary, Table, Text, text

revision = "0006"
down_revision = "0005"

COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens", "total_tokens")


def upgrade() -> None:
    daily_usage = op.create_table(
        "daily_usage",
        Column("day", Text, primary_key=True),
        Column("session_id", Text, primary_key=True),
        Column("name", Text),
        Column("owner", Text),
        Column("login", Text),
        *(Column(count, BigInteger, nullable=False) for count in COUNTS),
    )
    op.create_index("daily_usage_by_owner", "daily_usage", ["owner", "day"])
    op.create_table(
        "logins", Column("id", Text, primary_key=True), Column("plan", LargeBinary, nullable=False)
    )
    _count_ended_turns(daily_usage)


def _count_ended_turns(daily_usage: Table) -> None:
    """Count each turn on the day that it ended, unless it ran before its session was made here."""
    connection = op.get_bind()
    turns_of = text("SELECT turn FROM turns WHERE session_id = :id")
    for id, name, owner, state in connection.execute(
        text("SELECT id, name, owner, state FROM sessions")
    ).all():
        inherited = json.loads(state).get("inherited", 0)
        by_day: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for turn in map(json.loads, connection.scalars(turns_of, {"id": id})):
            if turn["ended_at"] and turn["seq"] > inherited and turn["usage"]["total_tokens"]:
                by_day[turn["ended_at"][:10]].update(turn["usage"])
        session = {"session_id": id, "name": name, "owner": owner}
        op.bulk_insert(daily_usage, [{**session, "day": day, **counts} for day, counts in by_day.items()])
