import shutil

import pytest
from support import need

from turnkeeper.testing.services import postgres_programs


@pytest.fixture(scope="session")
def services():
    need(postgres_programs(), "PostgreSQL is not installed")
    need(shutil.which("temporal"), "`temporal` is not on the PATH")
