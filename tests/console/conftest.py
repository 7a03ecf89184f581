import shutil

import pytest
from console.browsing import DESKTOP, PATIENCE_MS, chromium, signed_in
from support import need

from turnkeeper.testing import Rig, ScriptedModel


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def rig(tmp_path_factory, model):
    """One for all tests of a module, so each names its own sessions."""
    with Rig(tmp_path_factory.mktemp("console"), model.url) as shared:
        shared.configure_codex(
            tools={"update_plan": {"enabled": True}},
            features={"default_mode_request_user_input": True},
            model_providers={"scripted": {"stream_max_retries": 1}},
        )
        yield shared


@pytest.fixture(scope="module")
def browser():
    with chromium(need(shutil.which("chromium"), "chromium is not on PATH")) as launched:
        yield launched


@pytest.fixture
def profile(browser):
    """A new browser profile. A script's error, or a breach of the page's policy, fails the test."""
    faults = []
    with browser.new_context(viewport=DESKTOP) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda fault: faults.append(fault.error.stack))
        context.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
        )
        yield context
    assert faults == []


@pytest.fixture
def visit(profile, client):
    return lambda path="/": signed_in(profile, client, path)
