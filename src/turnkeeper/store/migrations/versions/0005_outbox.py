"""How much of each journal Kafka has."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "outbox",
        Column("session_id", Text, ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True),
        Column("published", BigInteger, nullable=False),
        Column("holder", Text),
        Column("lease_until", Double, nullable=False),
    )
