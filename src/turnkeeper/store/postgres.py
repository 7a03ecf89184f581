"""What the store needs to know of PostgreSQL."""

import secrets
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.settings import Settings

WRITERS = 4
MAX_IDLE_IN_TRANSACTION = 10
# A duplicate key, which a second try sees and names; and a deadlock.
_RACES = ("23505", "40P01")
# By SQLSTATE or its class: a connection, a standby, an idle transaction, a login, a database that is not
# there yet, a rollback, resources, a lock, an operator, and the system.
_PASSING = ("08", "25006", "25P03", "28", "3D", "40", "53", "55", "57", "58")
# So that a database which has gone silent is an error in half a minute, not in a quarter of an hour.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# A limit in the URL's own `options` stays.
_SET_IDLE_LIMIT = """
SELECT set_config(name, %s, false) FROM pg_settings
WHERE name = 'idle_in_transaction_session_timeout' AND source <> 'client'
"""


def open_engine(settings: Settings, worker: str | None, connections: int) -> Engine:
    try:
        url = make_url(settings.database_url or "").set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise TurnkeeperError.of("settings_invalid", "`database_url` is not a URL.") from None
    # A process that freezes inside a transaction must not keep its locks.
    patience = round(min(settings.failover_after, MAX_IDLE_IN_TRANSACTION) * 1000)
    # The `announce` trigger tells by this name whose commit it is.
    ours = {"application_name": worker or f"turnkeeper-server-{secrets.token_hex(4)}"}
    try:
        engine = create_engine(
            url.set(query={**_DEFAULTS, **url.query, **ours}),
            hide_parameters=True,
            pool_size=connections,
            # The connection that was used last has its statements prepared.
            pool_use_lifo=True,
        )
    except ImportError as error:
        detail = "PostgreSQL needs psycopg, from the extra `cluster`."
        raise TurnkeeperError.of("extra_missing", detail, hint="pip install 'turnkeeper[cluster]'") from error

    # Not libpq's `options`, which PgBouncer refuses.
    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(_SET_IDLE_LIMIT, [str(patience)])
        connection.commit()

    return engine


def require_own_session(connection: Connection) -> None:
    """Raise if a pooler lends an idle connection's session to another, which would break `LISTEN`.

    A busy pooler may give the two different sessions, and so pass.
    """
    backend = select(func.pg_backend_pid())
    ours = connection.scalar(backend)
    with connection.engine.connect() as other:
        shared = other.scalar(backend) == ours
    if shared:
        detail = "`database_url` names a pooler that is in transaction mode."
        hint = "Set its `pool_mode` to `session`, or connect to PostgreSQL directly."
        raise TurnkeeperError.of("settings_invalid", detail, hint=hint)


def connection_parameters(engine: Engine) -> dict[str, Any]:
    """Return the parameters for a connection of psycopg's own, outside the pool."""
    return dict(engine.dialect.create_connect_args(engine.url)[1])


def classify(error: DBAPIError) -> str:
    """Return the catalogue's code for a fault."""
    from psycopg import InterfaceError, OperationalError

    state: str | None = getattr(error.orig, "sqlstate", None)
    if state is None:
        # The driver's own: it could not reach the server, or would not send a value.
        unreachable = error.connection_invalidated or isinstance(
            error.orig, OperationalError | InterfaceError
        )
        return "store_unavailable" if unreachable else "store_refused"
    if state == "53100":
        return "store_full"
    if state in ("XX001", "XX002"):
        return "store_corrupt"
    return "store_unavailable" if state.startswith(_PASSING) else "store_refused"


def is_retryable(error: DBAPIError) -> bool:
    """Return whether the transaction may be run again. After a restart, each pooled connection fails once."""
    return error.connection_invalidated or getattr(error.orig, "sqlstate", None) in _RACES
