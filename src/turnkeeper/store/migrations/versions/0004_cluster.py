"""Repository sessions, their places in a cluster, and what is saved of them."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, LargeBinary, Text

revision = "0004"
down_revision = "0003"

# A worker's connections carry its id as their application name, and it listens on a channel of that
# name. It announces its own sessions' commits itself: see cluster/notifications.py.
_ANNOUNCE = """
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    origin text := current_setting('application_name');
    carried text;
BEGIN
    IF TG_TABLE_NAME = 'feed_head' THEN
        PERFORM pg_notify('turnkeeper', 'feed ' || origin);
    ELSIF OLD.worker IS DISTINCT FROM origin THEN
        PERFORM pg_notify('turnkeeper', OLD.id || ' ' || origin);
        IF OLD.worker IS NOT NULL THEN
            -- A host that has been replaced must read its epoch, so it is given nothing.
            SELECT ' ' || encode(NEW.state, 'base64') || ' ' || encode(records, 'base64') || ' ' INTO carried
            FROM batches WHERE session_id = NEW.id AND last_record = NEW.records AND NEW.worker = OLD.worker
                AND length(NEW.state) + length(records) <= 5000;
            PERFORM pg_notify(OLD.worker, concat(OLD.id, ' ', origin, carried));
        END IF;
    END IF;
    RETURN NULL;
END $$
"""
_ANNOUNCED = {"sessions": "UPDATE OF records, worker OR DELETE", "feed_head": "UPDATE"}


def _session_id() -> Column[Any]:
    return Column("session_id", Text, ForeignKey("sessions.id", ondelete="CASCADE"), primary_key=True)


def upgrade() -> None:
    op.add_column("sessions", Column("source", LargeBinary))
    op.add_column("sessions", Column("worker", Text))
    op.add_column("sessions", Column("placed_at", Double))
    op.add_column("sessions", Column("moves", BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "sealed",
        Column("session_id", Text, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("value", LargeBinary, nullable=False),
    )
    op.create_table(
        "saves",
        _session_id(),
        Column("number", BigInteger, nullable=False),
        Column("manifest", LargeBinary, nullable=False),
    )
    op.create_table(
        "saved_pieces",
        _session_id(),
        Column("name", Text, primary_key=True),
        Column("start", BigInteger, primary_key=True, autoincrement=False),
        Column("data", LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute(_ANNOUNCE)
        for table, change in _ANNOUNCED.items():
            op.execute(
                f"CREATE TRIGGER announce AFTER {change} ON {table} FOR EACH ROW EXECUTE FUNCTION announce()"
            )
