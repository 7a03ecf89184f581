"""Pytest fixtures: a scripted `model`, a `rig` that uses it, and the rig's `client`."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from turnkeeper.client import Client
from turnkeeper.testing.model import ScriptedModel
from turnkeeper.testing.rig import Rig


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def rig(tmp_path: Path, model: ScriptedModel) -> Iterator[Rig]:
    with Rig(tmp_path / "rig", model.url) as scratch:
        yield scratch


@pytest.fixture
def client(rig: Rig) -> Client:
    return rig.client
