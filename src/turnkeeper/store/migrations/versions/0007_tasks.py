"""Tasks, and an index that spares a starting server from reading all their sessions."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, LargeBinary, Text, text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("sessions", Column("leased", BigInteger, nullable=False, server_default="1"))
    op.create_index("sessions_by_lease", "sessions", ["leased"])
    op.create_table(
        "tasks",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("owner", Text),
        Column("key", Text),
        Column("batch", Text),
        Column("jobs", BigInteger),
        Column("status", Text, nullable=False),
        Column("record", LargeBinary, nullable=False),
        Column("epoch", BigInteger, nullable=False),
        Column("holder", Text),
        Column("lease_until", Double, nullable=False),
    )
    op.create_index("tasks_by_status", "tasks", ["status", "id"])
    op.create_index("tasks_by_owner", "tasks", ["owner", "id"])
    op.create_index("tasks_by_batch", "tasks", ["batch", "id"])
    op.create_index("tasks_by_name", "tasks", ["name", text("coalesce(owner, '')")], unique=True)
    op.create_index("tasks_by_key", "tasks", ["key"], unique=True)
