import pytest
from support import need

from turnkeeper.settings import Settings
from turnkeeper.testing.services import Postgres, postgres_programs


@pytest.fixture(scope="session")
def postgres():
    need(postgres_programs(), "PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture
def on_postgres(tmp_path, postgres):
    return Settings(home=tmp_path, database_url=postgres.new_database(), failover_after=1)


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    return Settings(home=tmp_path) if request.param == "sqlite" else request.getfixturevalue("on_postgres")
