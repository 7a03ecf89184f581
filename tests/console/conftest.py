import shutil

import pytest
from console.browsing import DESKTOP, chromium, signed_in
from support import need


@pytest.fixture(scope="module")
def browser():
    with chromium(need(shutil.which("chromium"), "chromium is not on PATH")) as launched:
        yield launched


@pytest.fixture
def profile(browser):
    """A new browser profile. A script's error, or a breach of the page's policy, fails the test."""
    faults = []
    with browser.new_context(viewport=DESKTOP) as context:
        context.on("weberror", lambda fault: faults.append(fault.error.stack))
        context.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
        )
        yield context
    assert faults == []


@pytest.fixture
def visit(profile, client):
    return lambda path="/": signed_in(profile, client, path)
