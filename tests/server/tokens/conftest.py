"""One server for each module. Tests keep apart by having tokens of their own."""

import pytest
from shared_rig import model, shared_model, shared_rig  # noqa: F401


@pytest.fixture(scope="module")
def rig(shared_rig):  # noqa: F811
    shared_rig.env["TURNKEEPER_HEARTBEAT"] = "0.2"
    return shared_rig


@pytest.fixture
def session(rig, client):
    return client.create_session(rig.workspace).id
