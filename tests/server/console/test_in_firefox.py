"""The main paths in Firefox. Playwright drives only its own build of it, so these use Selenium."""

import shutil

import pytest
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from server.console.browsing import ESCALATED, PATIENCE_MS, link
from support import history, need

from turnkeeper.testing import Gate, say, shell, stall

pytestmark = pytest.mark.xdist_group("console-firefox")

# It resolves no name, so only a loopback address is in reach, and it starts none of its own services.
OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.safebrowsing.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}


class Tab:
    """Waits for what it looks for, as Playwright does."""

    def __init__(self, driver):
        self.driver = driver
        self._wait = WebDriverWait(driver, PATIENCE_MS / 1000, 0.05, [StaleElementReferenceException])

    def expect(self, selector, *texts):
        def read(_):
            return tuple(found.text for found in self.driver.find_elements(By.CSS_SELECTOR, selector))

        self._wait.until(lambda _: read(_) == texts, f"{selector} never read {texts}")

    def find(self, selector):
        return self._wait.until(lambda driver: driver.find_element(By.CSS_SELECTOR, selector), selector)

    def click(self, name):
        def try_click(driver):
            driver.find_element(By.XPATH, f"//button[normalize-space()='{name}']").click()
            return True

        self._wait.until(try_click, f"no button {name}")

    def type(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    options = FirefoxOptions()
    options.binary_location = need(shutil.which("firefox-esr"), "firefox-esr is not on PATH")
    options.add_argument("--headless")
    for name, value in OFFLINE.items():
        options.set_preference(name, value)
    # Given the driver's path, Selenium downloads nothing and reports nothing.
    geckodriver = need(shutil.which("geckodriver"), "geckodriver is not on PATH")
    service = FirefoxService(geckodriver, env={"HOME": str(tmp_path_factory.mktemp("firefox"))})
    with Firefox(options, service) as driver:
        yield Tab(driver)


def test_a_session_is_started_streams_is_approved_and_undone(rig, client, model, tab):
    gate = Gate()
    folder = rig.repository("fox")
    model.script(shell("echo made > made.txt", **ESCALATED), say("**Half**", gate, " and done."), when="make")
    tab.driver.get(link(client, "/sessions"))
    tab.find("[name=workspace]")
    tab.type("n", str(folder), Keys.TAB, "make it", Keys.TAB, "fox", Keys.ENTER)

    tab.expect(".approval .command", "echo made > made.txt")
    tab.click("Approve")
    tab.expect(".prose strong", "Half")
    gate.open()
    tab.expect(".prose", "Half and done.")
    tab.find(".changes > summary").click()
    tab.expect(".changes .added", "made")
    tab.click("Undo")
    tab.click("Undo changes")
    tab.expect("[data-undo]", "Redo")
    assert not (folder / "made.txt").exists()

    tab.find(".ending a").click()
    tab.expect("main h1", "fox / Turn 1")


def test_a_diff_is_commented_on_by_keyboard_and_applied(rig, client, model, tab):
    folder = rig.repository("reviewed")
    model.script(shell("echo first > notes"), say("Done."), when="take notes")
    client.run(client.create_session(folder, "reviewed", worktree=True).id, "take notes")
    tab.driver.get(link(client, "/sessions/reviewed/review"))
    tab.expect(".file .added", "first")
    tab.expect("#send-comments", "Comment")
    tab.type("j", Keys.DOWN, "c", "Say more.", Keys.ESCAPE, "m")
    tab.click("Send")
    tab.expect("#news", "Your review has gone to the agent.")
    assert client.wait(client.turns("reviewed").items[0]).input.endswith("notes:1\n> first\nSay more.")

    tab.click("Apply")
    tab.expect("#confirm li", "notes")
    tab.find("#confirm [value=yes]").click()
    tab.expect("#news", f"Applied the changes to 1 file in {folder}.")


def test_a_turn_is_typed_and_interrupted_across_a_restart_and_signing_out_ends_it_all(
    rig, client, model, start, tab
):
    session = start("typed")
    model.script(stall("going"), when="please stay")
    tab.driver.get(link(client, "/sessions/typed"))
    tab.expect("main h1", "typed")
    tab.type("please stay", Keys.ENTER)
    tab.expect(".prose", "going")
    tab.type("a draft")
    tab.driver.refresh()
    tab.expect(".prose", "going")
    assert tab.find("#composer textarea").get_property("value") == "a draft"

    rig.kill_server()
    tab.expect("#offline", "Reconnecting…")
    client.session(session.id)
    tab.click("Interrupt")
    tab.expect(".ending .state", "interrupted")
    assert len(history(client, session.id, "turn.queued")) == 1

    tab.click("Sign out")
    tab.expect("#dead-end h1", "Sign in from your terminal")
    assert tab.driver.execute_script("return localStorage.length") == 0
