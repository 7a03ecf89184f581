"""Fixtures for a folder whose tests share one server in each module. Its conftest imports them."""

import pytest

from turnkeeper.testing import Rig, ScriptedModel


@pytest.fixture(scope="module")
def shared_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory, shared_model):
    with Rig(tmp_path_factory.mktemp("shared") / "rig", shared_model.url) as rig:
        yield rig


@pytest.fixture
def model(shared_model):
    shared_model.requests.clear()
    return shared_model
