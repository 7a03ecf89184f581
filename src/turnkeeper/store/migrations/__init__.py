"""Brings a database to this version's schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from turnkeeper.api.errors import TurnkeeperError

FOLDER = Path(__file__).parent
# A migration's file name begins with its revision.
REVISIONS = sorted(path.name[:4] for path in (FOLDER / "versions").glob("[0-9]*.py"))


def migrate(connection: Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('turnkeeper migrations'))"))
    if inspect(connection).has_table("alembic_version"):
        revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if revision == REVISIONS[-1]:
            return
        if revision is not None and revision not in REVISIONS:
            detail = f"The database's schema is {revision}; this version knows up to {REVISIONS[-1]}."
            raise TurnkeeperError.of("store_too_new", detail)

    # Half a second to import, so only when there is work for it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
