import re
import shutil

import pytest
from server.console.browsing import DESKTOP, PATIENCE_MS, chromium, signed_in
from shared_rig import shared_model, shared_rig  # noqa: F401
from support import need


@pytest.fixture(scope="module")
def model(shared_model):  # noqa: F811
    return shared_model


@pytest.fixture(scope="module")
def rig(shared_rig):  # noqa: F811
    """One for all tests of a module, so each names its own sessions."""
    shared_rig.configure_codex(
        tools={"update_plan": {"enabled": True}},
        features={"default_mode_request_user_input": True},
        model_providers={"scripted": {"stream_max_retries": 1}},
    )
    return shared_rig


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


@pytest.fixture
def start(rig, client):
    """Makes a session with a repository of its own, and closes it after the test."""
    made = []

    def create(name, **options):
        made.append(client.create_session(rig.repository(re.sub(r"\W", "", name)), name, **options))
        return made[-1]

    yield create
    for session in made:
        client.close_session(session.id)
