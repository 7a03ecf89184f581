"""Webhooks, and the messages that wait for them."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, LargeBinary, Text

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "webhooks",
        Column("id", Text, primary_key=True),
        Column("events", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("position", BigInteger, nullable=False),
        Column("dropped", BigInteger, nullable=False),
        Column("failures", BigInteger, nullable=False),
        Column("error", Text),
        Column("retry_at", Double, nullable=False),
        Column("delivered_at", Double),
        Column("disabled_at", Double),
        Column("holder", Text),
        Column("lease_until", Double, nullable=False),
    )
    op.create_table(
        "webhook_messages",
        Column("position", BigInteger, primary_key=True, autoincrement=False),
        Column("id", Text, nullable=False),
        Column("type", Text, nullable=False),
        Column("time", Double, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
