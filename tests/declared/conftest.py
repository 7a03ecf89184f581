"""One server and one service for each module. Tests keep apart by having a session each."""

import pytest
from declared.service import TOKEN, Service, declare

from turnkeeper.testing import Rig, ScriptedModel


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    root = tmp_path_factory.mktemp("actions") / "rig"
    with ScriptedModel() as model, Service() as service, Rig(root, model.url) as rig:
        rig.env |= {"SHOP_URL": service.url, "SHOP_TOKEN": TOKEN}
        declare(rig.data)
        yield rig, model, service


@pytest.fixture
def rig(shared):
    return shared[0]


@pytest.fixture
def model(shared):
    shared[1].requests.clear()
    return shared[1]


@pytest.fixture
def service(shared):
    shared[2].reset()
    return shared[2]


@pytest.fixture
def session(rig, client):
    session = client.create_session(rig.workspace, actions=["shop"])
    yield session.id
    client.close_session(session.id)
