"""One server and one service for each module. Tests keep apart by having a session each."""

import pytest
from actions.service import TOKEN, Service, declare
from shared_rig import model, shared_model, shared_rig  # noqa: F401


@pytest.fixture(scope="module")
def shared_service():
    with Service() as running:
        yield running


@pytest.fixture(scope="module")
def rig(shared_rig, shared_service):  # noqa: F811
    shared_rig.env |= {"SHOP_URL": shared_service.url, "SHOP_TOKEN": TOKEN}
    declare(shared_rig.data)
    return shared_rig


@pytest.fixture
def service(shared_service):
    shared_service.reset()
    return shared_service


@pytest.fixture
def session(rig, client):
    session = client.create_session(rig.workspace, actions=["shop"])
    yield session.id
    client.close_session(session.id)
