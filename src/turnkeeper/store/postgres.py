"""What the store needs to know of PostgreSQL."""

import secrets
from typing import Any

from sqlalchemy import Engine, create_engine, make_url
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


def open_engine(settings: Settings, worker: str | None, connections: int) -> Engine:
    try:
        url = make_url(settings.database_url or "").set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise TurnkeeperError.of("settings_invalid", "`database_url` is not a URL.") from None
    # A process that freezes inside a transaction must not keep its locks.
    patience = round(min(settings.failover_after, MAX_IDLE_IN_TRANSACTION) * 1000)
    ours = {
        # The `announce` trigger tells by this name whose commit it is.
        "application_name": worker or f"turnkeeper-server-{secrets.token_hex(4)}",
        "options": f"-c idle_in_transaction_session_timeout={patience} {url.query.get('options', '')}",
    }
    try:
        return create_engine(
            url.set(query={**_DEFAULTS, **url.query, **ours}),
            hide_parameters=True,
            pool_size=connections,
            # The connection that was used last has its statements prepared.
            pool_use_lifo=True,
        )
    except ImportError as error:
        detail = "PostgreSQL needs psycopg, from the extra `cluster`."
        raise TurnkeeperError.of("extra_missing", detail, hint="pip install 'turnkeeper[cluster]'") from error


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
