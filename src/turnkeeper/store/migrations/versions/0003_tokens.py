"""Named tokens."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, LargeBinary, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "tokens",
        Column("name", Text, primary_key=True),
        Column("digest", Text, nullable=False, unique=True),
        Column("role", Text, nullable=False),
        Column("grants", LargeBinary, nullable=False),
        Column("model_tokens", BigInteger, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("revoked_at", Double),
    )
    op.create_index("sessions_by_owner", "sessions", ["owner", "id"])
