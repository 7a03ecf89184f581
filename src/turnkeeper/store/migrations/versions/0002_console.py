"""Browsers' sign-ins, and the order in which the console lists sessions."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        Column("digest", Text, primary_key=True),
        Column("token_digest", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_index("sessions_by_activity", "sessions", ["updated_at", "id"])
