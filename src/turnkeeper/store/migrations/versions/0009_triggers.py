"""Triggers and their runs."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, LargeBinary, Text, text

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "triggers",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("owner", Text),
        Column("due_at", Double, nullable=False),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_index("triggers_by_name", "triggers", ["name", text("coalesce(owner, '')")], unique=True)
    op.create_table(
        "trigger_runs",
        Column("id", Text, primary_key=True),
        Column("trigger_id", Text, ForeignKey("triggers.id", ondelete="CASCADE"), nullable=False),
        Column("cause", Text, nullable=False),
        Column("key", Text),
        Column("issue", BigInteger),
        Column("has_label", Boolean, nullable=False),
        Column("task_id", Text),
        Column("task_name", Text),
        Column("allowance", BigInteger, nullable=False),
        Column("granted_at", Double, nullable=False),
        Column("earlier_tokens", BigInteger, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("status", Text, nullable=False),
        Column("reason", LargeBinary),
        Column("tokens", BigInteger, nullable=False),
        Column("failed", Boolean),
    )
    op.create_index("trigger_runs_by_trigger", "trigger_runs", ["trigger_id", "id"])
    op.create_index("trigger_runs_by_status", "trigger_runs", ["trigger_id", "status"])
    op.create_index("trigger_runs_by_key", "trigger_runs", ["trigger_id", "key"], unique=True)
    op.create_index("trigger_runs_by_task", "trigger_runs", ["task_id"])
