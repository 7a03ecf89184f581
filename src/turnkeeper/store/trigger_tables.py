"""Triggers, and what each has started."""

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Index, LargeBinary, Table, Text, text

from turnkeeper.store.tables import metadata, required

triggers = Table(
    "triggers",
    metadata,
    Column("id", Text, primary_key=True),
    required("name", Text),
    Column("owner", Text),
    required("due_at", Double),
    required("record", LargeBinary),
    Index("triggers_by_name", "name", text("coalesce(owner, '')"), unique=True),
)

# A row outlives its task, so that removing a task gives no budget back.
trigger_runs = Table(
    "trigger_runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("trigger_id", Text, ForeignKey("triggers.id", ondelete="CASCADE"), nullable=False),
    required("cause", Text),
    # Names what must not start a second run, such as one labelling of an issue.
    Column("key", Text),
    Column("issue", BigInteger),
    # Whether its issue was still open and labelled at the last look.
    required("has_label", Boolean),
    Column("task_id", Text),
    Column("task_name", Text),
    # What `tokens` may reach, and when that was last raised.
    required("allowance", BigInteger),
    required("granted_at", Double),
    # The part of `tokens` that was used before the budget was last renewed.
    required("earlier_tokens", BigInteger),
    required("created_at", Double),
    # Each write of the task also sets the rest. `failed` is null until there is a verdict.
    required("status", Text),
    Column("reason", LargeBinary),
    required("tokens", BigInteger),
    Column("failed", Boolean),
    Index("trigger_runs_by_trigger", "trigger_id", "id"),
    Index("trigger_runs_by_status", "trigger_id", "status"),
    Index("trigger_runs_by_key", "trigger_id", "key", unique=True),
    Index("trigger_runs_by_task", "task_id"),
)
