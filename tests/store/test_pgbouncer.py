import asyncio
import os
import shutil
from contextlib import contextmanager

import psycopg
import pytest
from sqlalchemy import make_url, text
from store.journals import accepted, create, in_a_loop
from support import need

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cluster.notifications import SERVERS
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import Settings
from turnkeeper.store.postgres import connection_parameters
from turnkeeper.testing.services import Daemon, accepts, free_port

IDLE_LIMIT = text("SHOW idle_in_transaction_session_timeout")


@contextmanager
def pooled(postgres, folder, mode):
    """Yield settings that reach a new database through PgBouncer."""
    program = need(shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), "no PgBouncer")
    url = make_url(postgres.new_database())
    port = free_port()
    config = postgres.folder / f"pgbouncer-{port}.ini"
    config.write_text(
        f"[databases]\n* = host=127.0.0.1 port={url.port} user={url.username} password={url.password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = any\npool_mode = {mode}\n"
    )
    # It refuses to run as root.
    account = ["--user", "nobody"] if os.getuid() == 0 else []
    with Daemon([program, *account, config], folder / "pgbouncer.log", lambda: accepts(port)):
        address = url.set(port=port).render_as_string(hide_password=False)
        yield Settings(home=folder, database_url=address, failover_after=3)


@in_a_loop
async def test_session_mode_stores_notifies_and_keeps_the_idle_limit(postgres, tmp_path):
    with pooled(postgres, tmp_path, "session") as settings, open_storage(settings) as storage:
        engine = storage.database.engine
        await asyncio.gather(*(create(storage, f"ses_{number}") for number in range(8)))
        with psycopg.connect(**connection_parameters(engine), autocommit=True) as listener:
            listener.execute(f"LISTEN {SERVERS}")
            for number in range(8):
                await storage.journal.record("ses_1", accepted(f"turn_{number}"))
            assert list(listener.notifies(timeout=60, stop_after=1))

        assert len((await storage.journal.state("ses_1")).queue) == 8
        assert await storage.database.read(lambda connection: connection.scalar(IDLE_LIMIT)) == "3s"


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_other_modes_are_refused_at_the_start(postgres, tmp_path, mode):
    with (
        pooled(postgres, tmp_path, mode) as settings,
        pytest.raises(TurnkeeperError) as caught,
        open_storage(settings),
    ):
        pass

    said = "transaction mode" if mode == "transaction" else "statement pooling mode"
    assert said in caught.value.problem.detail


def test_an_idle_limit_in_the_url_stays(postgres, tmp_path):
    url = f"{postgres.new_database()}?options=-c%20idle_in_transaction_session_timeout%3D7s"
    with (
        open_storage(Settings(home=tmp_path, database_url=url)) as storage,
        storage.database.engine.connect() as connection,
    ):
        assert connection.scalar(IDLE_LIMIT) == "7s"
