"""Pytest fixtures: a scripted `model`, a `rig` that uses it, and the rig's `client`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from turnkeeper.client import Client
from turnkeeper.testing.model import ScriptedModel
from turnkeeper.testing.rig import Rig

if TYPE_CHECKING:
    from turnkeeper.testing.chatgpt import ChatGPTBackend


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def chatgpt(model: ScriptedModel) -> Iterator["ChatGPTBackend"]:
    """A stand-in for ChatGPT's backend. A test that asks for it gets a `rig` that is logged in to it."""
    from turnkeeper.testing.chatgpt import ChatGPTBackend

    with ChatGPTBackend(model) as backend:
        yield backend


@pytest.fixture
def codex_login(request: pytest.FixtureRequest) -> str:
    """How the rig's Codex logs in: "api_key" or "chatgpt". Parametrize it to test both."""
    return "chatgpt" if "chatgpt" in request.fixturenames else "api_key"


@pytest.fixture
def rig(
    tmp_path: Path, model: ScriptedModel, codex_login: str, request: pytest.FixtureRequest
) -> Iterator[Rig]:
    if codex_login not in ("api_key", "chatgpt"):
        raise ValueError(f"codex_login is {codex_login!r}, but must be 'api_key' or 'chatgpt'.")
    provider = request.getfixturevalue("chatgpt") if codex_login == "chatgpt" else model.url
    with Rig(tmp_path / "rig", provider) as scratch:
        yield scratch


@pytest.fixture
def client(rig: Rig) -> Client:
    return rig.client
