import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from reused_server import reused_root, rig  # noqa: F401

pytest_plugins = ["turnkeeper.testing.fixtures", "forges.fixtures"]

# A client that a test forgot to point at its rig must fail, not start a server on the user's own data.
os.environ["TURNKEEPER_HOME"] = f"{os.devnull}/turnkeeper"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# It would mix in the constants of whichever of our modules are imported, and so vary with the tests chosen.
providers._get_local_constants = Constants


@pytest.fixture
def session(rig, client):  # noqa: F811
    """A session's id. Asking for it starts the server."""
    return client.create_session(rig.workspace, "work").id


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    used = getattr(item, "funcargs", {}).get("rig")
    if report.failed and used and (log := used.data / "server.log").exists():
        report.sections.append(("server log", log.read_text(errors="replace")[-6000:]))
    return report


def pytest_report_header():
    return "CI: a missing program fails a test" if os.environ.get("CI") else None
