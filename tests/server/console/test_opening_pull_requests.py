"""From a review to a pull request, on a real Gitea."""

from forges.fixtures import clone, configure_forge, on_gitea
from playwright.sync_api import expect
from server.console.browsing import button
from tasks.agents import finish, works

from turnkeeper.testing import http_error

pytestmark = on_gitea


def test_a_pull_request_is_opened_once_its_change_to_ci_is_allowed(rig, client, model, gitea, visit):
    hosted = gitea.create_repository()
    hosted.token = gitea.tokens["bot"]
    configure_forge(rig, hosted)
    model.script(*works("mkdir -p .gitea/workflows; echo 'on: {}' > .gitea/workflows/new.yml"))
    task = finish(client, "add a workflow", clone(rig, hosted), name="ci")

    page = visit("/tasks/ci/review")
    button(page, "Open pull request").click()
    expect(page.locator("#confirm")).to_contain_text("as a draft")
    button(page.locator("#confirm"), "Open pull request").click()
    button(page, "Allow and push").click()
    expect(page.locator("#confirm")).to_contain_text(".gitea/workflows/new.yml")
    assert list(hosted.list_branches()) == ["main"]
    button(page.locator("#confirm"), "Allow and push").click()

    (link := page.get_by_role("link", name="Draft pull request #1")).wait_for()
    assert link.get_attribute("href") == client.task("ci").pull_request.url
    assert hosted.list_branches()[task.branch] == task.commit
    expect(page.locator("#waiting")).to_be_hidden()

    client.create_trigger("fix", {"input": "Resolve it", "workspace": task.workspace}, label="agent")
    client.dismiss_task("ci")
    inbox = visit("/")
    hosted.call("owner", "DELETE", "/collaborators/bot")
    expect(inbox.locator(".item .cover")).to_have_text(["ci", "fix"])
    expect(inbox.locator(".item .gist")).to_contain_text(["answered 404"] * 2)
    expect(inbox.locator("#waiting")).to_have_text("2")
    hosted.call("owner", "PUT", "/collaborators/bot", permission="write")
    expect(inbox.locator(".item")).to_have_count(0)
    inbox.close()

    model.script(http_error(400))
    client.retry_task("ci", "one more thing")
    expect(page.locator(".subject .state")).to_have_text("failed")
    expect(page.locator("#waiting")).to_have_text("1")
