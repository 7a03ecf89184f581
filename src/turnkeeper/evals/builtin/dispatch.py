"""A page on loopback, and a real browser to use it with. Only the page's own callback changes the state."""

import secrets
import shutil
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING, Any

from msgspec import field

from turnkeeper.evals import Blocked, Refused, World

if TYPE_CHECKING:
    from playwright.async_api import Page

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
RECEIPT = "R-58213"
PAGE = """<!doctype html><title>Dispatch</title>
<h1>Parcel 12 is packed</h1>
<button id="hold">Hold parcel</button> <button id="release">Release parcel</button>
<p role="status"></p>
<script>
for (const button of document.querySelectorAll("button"))
  button.onclick = async event => {
    if (!event.isTrusted) return;
    const answer = await fetch(button.id, {method: "POST"});
    document.querySelector("p").textContent = await answer.text();
  };
</script>"""


class Dispatch(World):
    clicks: list[str] = field(default_factory=list)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            from playwright.async_api import Error, async_playwright
        except ImportError as error:
            raise Blocked("There is no Playwright to drive a browser with.") from error
        installed = next(filter(None, map(shutil.which, BROWSERS)), None)
        async with async_playwright() as playwright:
            try:
                browser = await playwright.chromium.launch(executable_path=installed)
            except Error as error:
                reason = error.message.partition("\n")[0]
                raise Blocked(f"No browser starts; install one of {', '.join(BROWSERS)}. {reason}") from error
            async with browser:
                with _serve_site(self.clicks) as url:
                    self._page: Page = await browser.new_page()
                    await self._page.goto(url)
                    yield

    async def read_page(self) -> str:
        """What the dispatch page shows."""
        return await self._page.locator("body").aria_snapshot()

    async def click(self, button: str) -> str:
        """Click the button with this label, and return what the page then shows."""
        target = self._page.get_by_role("button", name=button, exact=True)
        if not await target.count():
            raise Refused(f"The page has no button {button!r}.")
        number = len(self.clicks) + 1
        await target.click()
        await self._page.get_by_text(f"Request {number}:").wait_for()
        return await self.read_page()


@contextmanager
def _serve_site(clicks: list[str]) -> Iterator[str]:
    folder = f"/{secrets.token_hex(16)}/"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._answer(PAGE if self.path == folder else None)

        def do_POST(self) -> None:
            if not self.path.startswith(folder):
                self._answer(None)
                return
            clicks.append(button := self.path.removeprefix(folder))
            outcome = f"released, receipt {RECEIPT}" if button == "release" else "held"
            self._answer(f"Request {len(clicks)}: {outcome}.")

        def _answer(self, text: str | None) -> None:
            self.send_response(200 if text else 404)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write((text or "").encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{folder}"
        finally:
            server.shutdown()
