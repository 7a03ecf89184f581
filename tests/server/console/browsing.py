"""A real Chromium that reaches nothing but loopback."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from turnkeeper.client import Client

PATIENCE_MS = 60_000
DESKTOP, PHONE = {"width": 1200, "height": 800}, {"width": 375, "height": 740}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "It is outside the sandbox."}

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium(executable):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=[*OFFLINE, "--disable-lcd-text"]
        )
        yield browser
        browser.close()


def link(client, path="/"):
    signing_in = client.sign_in_link(path)
    return client.endpoint.url + signing_in.path


def go(page, url):
    """Returns once the page's first view is shown."""
    page.goto(url)
    page.wait_for_selector("[data-region] > *, .loaded > *, #dead-end:not([hidden])", state="attached")
    return page


def signed_in(context, client, path="/"):
    """A new tab at this path."""
    return go(context.new_page(), link(client, path))


def add_member(client, name, repository):
    """Returns a client with the new member's token."""
    token = client.create_token(name, repositories=[str(repository)]).token
    return Client(client.endpoint.url, token)


def write(page, text, key="Enter"):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press(key)
    expect(page.get_by_label("Message")).to_have_value("")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def confirm(page, name):
    button(page.locator("main"), name).first.click()
    button(page.locator("#confirm"), name).click()


def use_shortcut(page, key):
    """On a session's page, a letter is text until Escape."""
    page.keyboard.press("Escape")
    page.keyboard.press(key)


def hold_requests(page, pattern):
    """Returns a list that fills with the page's matching requests, which wait for the test."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def take_request(page, held):
    while not held:
        page.evaluate("new Promise(requestAnimationFrame)")
    return held.pop()
