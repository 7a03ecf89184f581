"""Sessions on many machines. Temporal places them; PostgreSQL orders and fences their writes."""

from importlib.util import find_spec

from turnkeeper.protocol.errors import TurnkeeperError


def require_extra() -> None:
    if missing := [name for name in ("cryptography", "psycopg", "temporalio") if not find_spec(name)]:
        detail = f"A cluster needs {', '.join(missing)}, from the extra `cluster`."
        raise TurnkeeperError.of("extra_missing", detail, hint="pip install 'turnkeeper[cluster]'")
