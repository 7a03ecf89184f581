import pytest
from shared_rig import model, shared_model, shared_rig  # noqa: F401


@pytest.fixture
def rig(shared_rig):  # noqa: F811
    yield shared_rig
    for trigger in shared_rig.client.triggers().items:
        shared_rig.client.remove_trigger(trigger.id)
