"""The schema. Text from outside is stored as bytes, because PostgreSQL rejects NUL in text."""

from typing import Any

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Index, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()


def required(name: str, type: Any) -> Column[Any]:
    return Column(name, type, nullable=False)


def session_key() -> Column[str]:
    return Column("session_id", Text, ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True)


sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text),
    Column("owner", Text),
    # Relative to the data folder if the session has a `source`, since each machine clones that.
    required("workspace", Text),
    Column("source", LargeBinary),
    required("options", LargeBinary),
    required("state", LargeBinary),
    # The rest of `state` that queries need.
    required("state_name", Text),
    required("needs_host", BigInteger),
    # Whether it may have a lease. A session from before this column may, until its next commit.
    Column("leased", BigInteger, nullable=False, server_default="1"),
    Column("needs_person", BigInteger, nullable=False, server_default="0"),
    # What the console's list shows of it, folded for `store/search.py`.
    Column("search_names", Text, nullable=False, server_default=""),
    Column("search_prompt", Text, nullable=False, server_default=""),
    required("records", BigInteger),
    required("spool_offset", BigInteger),
    required("spool_held_from", BigInteger),
    # Raised by each new host; a write that names an older one is refused.
    required("epoch", BigInteger),
    # In a cluster: who may host it, when Temporal chose them, and how often that has changed.
    Column("worker", Text),
    Column("placed_at", Double),
    Column("moves", BigInteger, nullable=False, server_default="0"),
    required("created_at", Double),
    required("updated_at", Double),
    Index("sessions_by_state", "state_name", "id"),
    Index("sessions_by_activity", "updated_at", "id"),
    Index("sessions_by_need", "needs_host"),
    Index("sessions_by_lease", "leased"),
    Index("sessions_in_inbox", "needs_person", "updated_at"),
    Index("sessions_by_owner", "owner", "id"),
    # Each owner has names of its own.
    Index("sessions_by_name", "name", text("coalesce(owner, '')"), unique=True),
)

labels = Table(
    "labels",
    metadata,
    session_key(),
    Column("key", Text, primary_key=True),
    required("value", Text),
    Index("labels_by_value", "key", "value"),
)

# The journal. One row holds the records of one commit and the events made from them, compressed.
batches = Table(
    "batches",
    metadata,
    session_key(),
    Column("last_record", BigInteger, primary_key=True, autoincrement=False),
    required("first_record", BigInteger),
    Column("first_seq", BigInteger),
    Column("last_seq", BigInteger),
    required("time", Double),
    required("reducer_version", BigInteger),
    required("records", LargeBinary),
    Column("events", LargeBinary),
    Index("batches_by_seq", "session_id", "last_seq"),
)

turns = Table(
    "turns",
    metadata,
    session_key(),
    Column("id", Text, primary_key=True),
    required("number", BigInteger),
    Column("trace_id", Text),
    required("turn", LargeBinary),
    Index("turns_by_number", "session_id", "number", unique=True),
    Index("turns_by_trace", "trace_id"),
)

feed = Table(
    "feed",
    metadata,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("session_id", Text, ForeignKey("sessions.id", ondelete="CASCADE"), nullable=False, index=True),
    required("event", LargeBinary),
)

# Its row lock makes positions visible in order, which a PostgreSQL sequence would not.
feed_head = Table("feed_head", metadata, required("position", BigInteger))

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    required("digest", Text),
    Column("session_id", Text, ForeignKey("sessions.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("turn_id", Text),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    required("name", Text),
    Column("owner", Text),
    # The owner and the `Idempotency-Key` of the request that made it.
    Column("key", Text),
    Column("batch", Text),
    Column("jobs", BigInteger),
    required("status", Text),
    Column("needs_review", BigInteger, nullable=False, server_default="0"),
    required("record", LargeBinary),
    # Raised by each claim and each caller's change; a write that names an older one is refused.
    required("epoch", BigInteger),
    # Who drives it, and when another may take over.
    Column("holder", Text),
    required("lease_until", Double),
    # The host of the forge that is polled for its pull request, if any, and when that was last done.
    Column("watched_on", Text),
    Column("polled_at", Double, nullable=False, server_default="0"),
    Index("tasks_by_forge", "watched_on"),
    Index("tasks_by_status", "status", "id"),
    Index("tasks_in_inbox", "needs_review", "id"),
    Index("tasks_by_owner", "owner", "id"),
    Index("tasks_by_batch", "batch", "id"),
    Index("tasks_by_name", "name", text("coalesce(owner, '')"), unique=True),
    Index("tasks_by_key", "key", unique=True),
)
