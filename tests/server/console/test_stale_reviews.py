"""A review, when its tab closes or its task changes behind it."""

import pytest
from playwright.sync_api import expect
from server.console.browsing import button, confirm
from tasks.agents import commit, finish, works

from turnkeeper.testing import http_error, say

pytestmark = pytest.mark.xdist_group("console-stale")


def test_comments_outlast_their_tab_and_only_the_commit_that_was_read_lands(rig, client, model, visit):
    folder = rig.repository("stale")
    model.script(*works("seq 2 > read"), when="write it")
    task = finish(client, "write it", folder, name="stale", check="true")
    first, second = visit("/tasks/stale/review"), visit(f"/tasks/{task.id}/review?candidate=1")
    for count, page in enumerate((first, second), 1):
        page.locator(f".added [data-number='{count}']").click()
        page.keyboard.type(f"Comment {count}")
        expect(second.locator(".remark")).to_have_count(count)
    button(second, "Send 2 comments").click()
    second.keyboard.type("On the whole")
    first.close()
    second.close()

    page = visit("/tasks/stale/review")
    expect(page.locator("#remarks p")).to_have_text(["Comment 1", "Comment 2"])
    expect(page.locator(".remark")).to_have_count(2)
    expect(page.get_by_label("Overall")).to_have_value("On the whole")

    button(page, "Land").click()
    model.script(*works("touch unread", "Added **it**."), when="add more")
    client.wait_for_task(client.retry_task("stale", "add more").id)
    button(page.locator("#confirm"), "Land").click()
    expect(page.locator("#toast")).to_contain_text(f"not {task.commit[:12]}")
    assert not (folder / "read").exists()
    expect(page.get_by_label("The agent's last reply")).to_have_text("Added it.")

    button(page, "Sign out").click()
    assert page.evaluate("localStorage.length") == 0
    client.remove_task("stale", force=True)


def test_work_that_was_merged_with_git_leaves_the_inbox_and_a_failed_retry_returns(rig, client, model, visit):
    folder = rig.repository("by-hand")
    for name in ("merged", "picked"):
        model.script(*works(f"echo {name} > {name}"), when=f"write {name}")
        finish(client, f"write {name}", folder, name=name)
    rig.git("checkout", "-qb", "trying-it", "turnkeeper/merged", cwd=folder)
    page = visit()
    expect(page.locator(".item .cover")).to_have_text(["picked", "merged"])

    rig.git("checkout", "-q", "main", cwd=folder)
    rig.git("merge", "-q", "turnkeeper/merged", cwd=folder)
    rig.git("cherry-pick", "turnkeeper/picked", cwd=folder)
    page.reload()
    expect(page.get_by_text("Nothing needs you just now")).to_be_visible()
    assert [client.task(name).landed_on for name in ("merged", "picked")] == ["main", None]

    model.script(http_error(400), when="one more thing")
    client.retry_task("merged", "one more thing")
    expect(page.locator(".item .state")).to_have_text(["failed"])
    button(page, "Dismiss").click()
    expect(page.locator("#waiting")).to_be_hidden()


def test_a_task_that_its_branch_has_overtaken_shows_and_discards_only_its_own_work(rig, client, model, visit):
    model.script(*works("echo theirs > README.md"), say("I leave the conflict."), when="reword")
    finish(client, "reword", rig.workspace, name="overtaken", check="true", attempts=1)
    commit(rig, {"README.md": "mine\n", "later": "mine\n"})
    assert not client.land_task("overtaken").landed

    page = visit("/tasks/overtaken/review")
    expect(page.locator(".file :is(.removed, .added)")).to_have_text(["A scratch repository.", "theirs"])
    confirm(page, "Discard")
    expect(page.locator("#news")).to_have_text("Removed overtaken.")
    assert str(rig.workspace) not in [entry.folder for entry in client.trash().items]
