"""One server for each module. Tests keep apart by having tokens of their own."""

import pytest

from turnkeeper.testing import Rig, ScriptedModel, say


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with ScriptedModel() as model, Rig(tmp_path_factory.mktemp("tokens") / "rig", model.url) as rig:
        rig.env["TURNKEEPER_HEARTBEAT"] = "0.2"
        yield rig, model


@pytest.fixture
def rig(shared):
    return shared[0]


@pytest.fixture
def model(shared):
    shared[1].requests.clear()
    shared[1].fallback = say("ok")
    return shared[1]


@pytest.fixture
def session(rig, client):
    return client.create_session(rig.workspace).id
