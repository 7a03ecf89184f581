"""Sessions on many machines. Temporal places them; PostgreSQL orders and fences their writes."""

from importlib.util import find_spec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.settings import Settings


def require_extra() -> None:
    if missing := [name for name in ("cryptography", "psycopg", "temporalio") if not find_spec(name)]:
        detail = f"A cluster needs {', '.join(missing)}, from the extra `cluster`."
        raise TurnkeeperError.of("extra_missing", detail, hint="pip install 'turnkeeper[cluster]'")


def require_cluster(settings: Settings) -> None:
    if not settings.temporal:
        hint = "Set TURNKEEPER_DATABASE_URL and TURNKEEPER_TEMPORAL. On one machine, `serve` is enough."
        raise TurnkeeperError.of("settings_invalid", "This command is for a cluster.", hint=hint)
    require_extra()
