"""Runs each guide's commands as they are printed, and checks that its job was finished."""

import json
import re
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from cli.service_manager import replace_service_manager
from forges.fixtures import clone, on_gitea
from guides.pages import BLOCK, COMMIT, Page, Terminal
from playwright.sync_api import expect
from server.console.browsing import PATIENCE_MS, button, chromium, go
from support import ROOT, eventually, need, processes_under
from tasks.agents import commit, finish, works
from webhooks.receiver import Receiver

from turnkeeper.testing import say
from turnkeeper.testing.services import free_port

PROJECT = {
    ".gitignore": "__pycache__\n",
    "stats.py": """\
def median(numbers):
    ordered = sorted(numbers)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "tests/__init__.py": "",
    "tests/test_stats.py": """\
import unittest

from stats import median


class MedianTest(unittest.TestCase):
    def test_even_count(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
EVEN_CASE = r"    if len(ordered) % 2 == 0:\n        return (ordered[middle - 1] + ordered[middle]) // 2"
WRONG_FIX = rf"sed -i '3a\{EVEN_CASE}' stats.py"
CORRECTION = "sed -i '/return/s|//|/|' stats.py"
FIX = f"{WRONG_FIX} && {CORRECTION}"


@pytest.fixture
def terminal(rig):
    """A user's shell, in a project whose test fails."""
    rig.data = rig.home / ".local/share/turnkeeper"
    rig.env["TURNKEEPER_HOME"] = str(rig.data)
    replace_service_manager(rig)
    commit(rig, PROJECT)
    return Terminal(rig.workspace, dict(rig.env))


def test_each_guide_has_a_test():
    source = Path(__file__).read_text()
    assert [page.name for page in (ROOT / "docs/guides").iterdir() if page.name not in source] == []


def test_the_readme_shows_the_output_that_the_first_guide_is_tested_for():
    transcript = dict(BLOCK.findall((ROOT / "README.md").read_text()))["console"]
    guide = (ROOT / "docs/guides/first-task.md").read_text()
    assert set(COMMIT.sub("", transcript).splitlines()) <= set(COMMIT.sub("", guide).splitlines())


def test_a_first_task(rig, model, terminal):
    model.script(*works(WRONG_FIX), *works(CORRECTION))
    model.script(*works("""sed -i '1a\\    "Return the middle value."' stats.py"""), when="docstring")
    page = Page("docs/guides/first-task.md", terminal)
    assert "+    if len(ordered) % 2 == 0:" in page.follow("turnkeeper diff")
    page.follow()
    terminal.run("pytest -q")
    assert "the middle value" in rig.git("show", "main:stats.py")
    assert rig.client.sessions().items == []


def test_a_nights_batch(rig, model, terminal):
    terminal.run(f"{FIX} && git commit -qam Fix")
    guard = "sed -i '1a\\    if not numbers:\\n        raise ValueError' stats.py"
    model.script(*works(guard), when="empty list")
    model.script(*works("echo 'median([1, 2])' >> README.md"), when="README")
    model.script(*works("echo 'def test_more(): pass' > tests/test_more.py"), when="Add tests")
    link = rig.root / "link"
    terminal.env["BROWSER"] = f"sh -c 'echo $0 >{link}' %s"
    page = Page("docs/guides/overnight.md", terminal)
    nightly = page.follow("trigger run").split()[0]
    for name in ("empty-input", "readme", nightly):
        assert rig.client.wait_for_task(name).status == "passed"
    assert rig.client.trigger("nightly").status == "active"

    page.follow("turnkeeper ui")
    with chromium(need(shutil.which("chromium"), "chromium is not on PATH")) as browser:
        tab = browser.new_page()
        tab.set_default_timeout(PATIENCE_MS)
        go(tab, link.read_text().strip())
        expect(tab.locator(".item")).to_have_count(3)
        tab.get_by_role("link", name=nightly, exact=True).click()
        expect(tab.locator(".file .added")).to_have_text(["def test_more(): pass"])
        expect(button(tab.locator("main"), "Discard")).to_be_visible()
        button(tab.locator("main"), "Land").click()
        button(tab.locator("#confirm"), "Land").click()
        expect(tab.locator(".subject .state")).to_have_text("landed")
    page.follow()
    landed = rig.git("diff", "--name-only", "main~3", "main").split()
    assert landed == ["README.md", "stats.py", "tests/test_more.py"]


@on_gitea
def test_from_an_issue_to_a_pull_request(rig, model, terminal, gitea):
    hosted = gitea.create_repository()
    terminal.folder = clone(rig, hosted)
    terminal.run(
        f"git pull -q --rebase {rig.workspace} main -X theirs; git push -qf {hosted.url_for('owner')}"
    )
    terminal.env |= {"GITEA_TOKEN": hosted.token, "TURNKEEPER_POLL_INTERVAL": "0.2"}
    model.script(*works(FIX), when="The median of four numbers is wrong")
    model.script(*works("echo '# Averages.' >> stats.py", "Explained."), when="Please explain")
    model.script(*works("echo 'median([1, 2])' >> README.md"), when="README")
    page = Page("docs/guides/pull-request.md", terminal, {"https://git.example.com": gitea.url})
    page.follow("trigger add")

    issue = hosted.open_issue("The median of four numbers is wrong")
    hosted.set_label(issue, "agent")
    (task,) = eventually(lambda: [task for task in rig.client.tasks().items if task.pull_request])
    assert task.pull_request.url in page.follow("task ls")
    number = task.pull_request.number
    hosted.review(number, "changes_requested", "Please explain it.")
    eventually(lambda: any("Explained." in comment for comment in hosted.list_comments(number)))
    hosted.merge(number)
    eventually(lambda: hosted.call("owner", "GET", f"/issues/{issue}")["state"] == "closed")

    terminal.run(f"git pull -q {hosted.url_for('owner')}")
    page.follow()
    assert hosted.list_pulls()[0]["title"] == "Add an example to the README"


def test_in_ci(rig, model, terminal):
    # As on a runner: one commit, no branch and no identity.
    terminal.run(
        f"git clone -q --depth 1 {rig.workspace.as_uri()} ../job; git -C ../job checkout -q --detach"
    )
    terminal.folder = rig.root / "job"
    identity = (rig.home / ".gitconfig").rename(rig.root / "identity")
    model.script(*works(FIX), say("It adds median."))
    page = Page("docs/guides/ci.md", terminal)
    page.follow("tasks.xml")
    assert rig.client.endpoint.local.holder() is None
    page.follow()
    eventually(lambda: not processes_under(rig.root), timeout=5)

    (case,) = ElementTree.parse(terminal.folder / "tasks.xml").iter("testcase")
    assert (case.get("name"), [child.tag for child in case]) == ("fix", ["system-out"])
    assert (terminal.folder / "summary.md").read_text() == "It adds median.\n"
    identity.rename(rig.home / ".gitconfig")
    terminal.run("git am --keep-cr fix.patch && pytest -q")


def test_behind_your_own_product(rig, model, terminal):
    (rig.workspace / "sales.csv").write_text("May,2\nMay,3\n")
    model.script(
        *works("""awk -F, '{sum += $2} END {print "May:", sum}' sales.csv > report.md""", "Totalled.")
    )
    with Receiver(lambda _: 200) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        addresses = {"8400": str(free_port()), "https://app.example/hooks": receiver.url}
        page = Page("docs/guides/product.md", terminal, addresses)
        assert page.follow("python report.py") == "Totalled."
        assert (rig.workspace / "report.md").read_text() == "May: 5\n"
        assert rig.client.sessions().items == []

        receiver.webhook = SimpleNamespace(secret=re.search(r"whsec_\S+", page.follow())[0])
        rig.client.run(rig.client.create_session(empty=True, metadata={"customer": "7"}).id, "Hello")
        (message,) = receiver.wait_for("turn.ended")
        receiver.shutdown()
    assert message["data"]["session"]["metadata"] == {"customer": "7"}
    assert message["data"]["event"]["data"]["reply"] == "ok"


def test_for_a_team(rig, model, terminal):
    port = free_port()
    addresses = {
        "8400": str(port),
        "https://agents.example.com": f"http://127.0.0.1:{port}",
        "https://git.example.com/shop.git": rig.workspace.as_uri(),
    }
    terminal.run("git clone -q . ../shop")
    terminal.folder = rig.root / "shop"
    (home := rig.root / "alice").mkdir()
    shutil.copy(rig.home / ".gitconfig", home)
    shared = {name: rig.env[name] for name in ("PATH", "PYTHONPATH") if name in rig.env}
    alice = Terminal(terminal.folder, {**shared, "HOME": str(home)})
    model.script(*works(FIX))
    page = Page("docs/guides/team.md", terminal, addresses)
    page.follow("token create")

    page.terminal = alice
    page.follow("git pull")
    alice.run("pytest -q")
    assert rig.client.task("fix").status == "passed"
    page.terminal = terminal
    assert re.search(r"alice .*220", page.follow())
    assert json.loads(alice.run("turnkeeper task ls --json", status=2))["code"] == "unauthorized"


def test_when_something_goes_wrong(rig, model, terminal):
    model.script(*works(WRONG_FIX), *works("rm README.md"), *works(CORRECTION), say("Carrying on."))
    assert (
        finish(rig.client, "Fix it", rig.workspace, name="fix", check="pytest -q", attempts=1).status
        == "failed"
    )
    rig.client.run(rig.client.create_session(rig.workspace, "tidy").id, "Tidy my secret project")
    assert not (rig.workspace / "README.md").exists()
    page = Page("docs/guides/troubleshooting.md", terminal)
    assert "2 != 2.5" in page.follow("task show")
    page.follow("task retry")
    assert rig.client.task("fix").status == "passed"
    page.follow("turnkeeper show")
    assert (rig.workspace / "README.md").exists()

    rig.kill_server()
    assert "Carrying on." in page.follow("Carry on")
    page.follow()
    report = (rig.workspace / "report.md").read_text()
    assert "completed" in report
    assert "secret project" not in report
