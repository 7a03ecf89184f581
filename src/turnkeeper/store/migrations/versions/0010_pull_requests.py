"""Which tasks have a pull request to poll, and when each was polled."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("tasks", Column("watched_on", Text))
    op.add_column("tasks", Column("polled_at", Double, nullable=False, server_default="0"))
    op.create_index("tasks_by_forge", "tasks", ["watched_on"])
