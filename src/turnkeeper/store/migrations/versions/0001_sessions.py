"""Sessions, their journals, and what is projected from them."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, LargeBinary, Text, text

revision = "0001"
down_revision = None


def _required(type: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, type, nullable=False) for name in names]


def _session_id(**options: Any) -> Column[str]:
    return Column(
        "session_id", Text, ForeignKey("sessions.id", ondelete="CASCADE"), nullable=False, **options
    )


def upgrade() -> None:
    op.create_table(
        "sessions",
        Column("id", Text, primary_key=True),
        Column("name", Text),
        Column("owner", Text),
        *_required(Text, "workspace", "state_name"),
        *_required(BigInteger, "needs_host", "records", "spool_offset", "spool_held_from", "epoch"),
        *_required(Double, "created_at", "updated_at"),
        *_required(LargeBinary, "state", "options"),
    )
    op.create_index("sessions_by_state", "sessions", ["state_name", "id"])
    op.create_index("sessions_by_name", "sessions", ["name", text("coalesce(owner, '')")], unique=True)
    op.create_index("sessions_by_need", "sessions", ["needs_host"])
    op.create_table(
        "labels",
        _session_id(primary_key=True),
        Column("key", Text, primary_key=True),
        *_required(Text, "value"),
    )
    op.create_index("labels_by_value", "labels", ["key", "value"])
    op.create_table(
        "batches",
        _session_id(primary_key=True),
        Column("last_record", BigInteger, primary_key=True, autoincrement=False),
        *_required(BigInteger, "first_record", "reducer_version"),
        Column("first_seq", BigInteger),
        Column("last_seq", BigInteger),
        *_required(Double, "time"),
        *_required(LargeBinary, "records"),
        Column("events", LargeBinary),
    )
    op.create_index("batches_by_seq", "batches", ["session_id", "last_seq"])
    op.create_table(
        "turns",
        _session_id(primary_key=True),
        Column("id", Text, primary_key=True),
        *_required(BigInteger, "number"),
        Column("trace_id", Text),
        *_required(LargeBinary, "turn"),
    )
    op.create_index("turns_by_number", "turns", ["session_id", "number"], unique=True)
    op.create_index("turns_by_trace", "turns", ["trace_id"])
    op.create_table(
        "feed",
        Column("position", BigInteger, primary_key=True, autoincrement=False),
        _session_id(index=True),
        *_required(LargeBinary, "event"),
    )
    op.bulk_insert(op.create_table("feed_head", *_required(BigInteger, "position")), [{"position": 0}])
    op.create_table(
        "idempotency_keys",
        Column("scope", Text, primary_key=True),
        Column("key", Text, primary_key=True),
        *_required(Text, "digest"),
        _session_id(index=True),
        Column("turn_id", Text),
    )
