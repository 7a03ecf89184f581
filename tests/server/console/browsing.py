"""A real Chromium that reaches nothing but loopback."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000
DESKTOP, PHONE = {"width": 1200, "height": 800}, {"width": 375, "height": 740}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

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
