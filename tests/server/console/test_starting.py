"""The forms that make a session."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from server.console.browsing import button, hold_requests, take_request
from support import history, refused

from turnkeeper.testing import shell

pytestmark = pytest.mark.xdist_group("console-session")

LIST = "/sessions"


def fill_in(page, folder, name, text):
    page.keyboard.press("n")
    form = page.locator("#new-session")
    form.get_by_label("Workspace").first.fill(str(folder))
    form.get_by_label("Name").fill(name)
    form.get_by_label("First message").fill(text)
    return form


def test_the_first_message_runs_though_its_page_never_loads_and_the_form_is_left_fresh(rig, client, visit):
    page = visit(LIST)
    # With no content, the browser stays on this page, just as Back would restore it from its cache.
    page.route(re.compile(r"\d/sessions/ses_\w+$"), lambda route: route.fulfill(status=204))
    form = fill_in(page, rig.workspace, "left", "go")
    form.get_by_label("Permissions").select_option("full-access")
    button(form, "Start").click()
    expect(form).to_be_hidden()
    assert [event.data["input"] for event in history(client, "left", "turn.queued")] == ["go"]
    page.keyboard.press("n")
    expect(form.get_by_label("Permissions")).to_have_value("workspace-write")
    expect(form.get_by_label("First message")).to_have_value("")


def test_escape_during_start_leaves_no_session_and_runs_nothing(rig, client, visit):
    page = visit(LIST)
    held = hold_requests(page, "**/v1/sessions")
    sent = []
    page.on("request", lambda request: request.url.endswith("/turns") and sent.append(request))
    button(fill_in(page, rig.workspace, "regretted", "go"), "Start").click()
    request = take_request(page, held)
    page.keyboard.press("Escape")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        request.continue_()
    with refused("session_not_found"):
        client.session("regretted")
    assert sent == []


def test_a_first_message_that_is_refused_is_there_to_correct(rig, visit):
    page = visit(LIST)
    fault = {"code": "prompt_too_long", "status": 413, "title": "Too long", "detail": "By far.", "hint": ""}
    page.route("**/turns", lambda route: route.fulfill(status=413, json=fault))
    button(fill_in(page, rig.workspace, "wordy", "many words"), "Start").click()
    expect(page.get_by_role("alert")).to_contain_text("Too long")
    expect(page.get_by_label("Message")).to_have_value("many words")


def test_the_chosen_agent_is_asked_for(rig, visit):
    page = visit(LIST)
    held = hold_requests(page, "**/v1/sessions")
    form = fill_in(page, rig.workspace, "other", "go")
    form.get_by_label("Agent").select_option("gemini")
    button(form, "Start").click()
    assert take_request(page, held).request.post_data_json["agent"] == "gemini"


def test_a_fork_leaves_its_parent_s_files_alone_and_its_folder_is_not_suggested(
    rig, client, model, start, visit
):
    parent = start("parent")
    notes = Path(parent.workspace, "notes.txt")
    notes.write_text("parent\n")
    client.run(parent.id, "hello")
    page = visit("/sessions/parent")
    expect(page.locator(".identity .meta")).to_contain_text("codex")
    button(page, "Fork").click()
    page.keyboard.type("child\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("child")
    model.script(shell("echo child >> notes.txt"), when="add a note")
    client.run("child", "add a note")
    child = client.session("child")
    assert (notes.read_text(), Path(child.workspace, notes.name).read_text()) == (
        "parent\n",
        "parent\nchild\n",
    )

    gone = start("gone")
    Path(gone.workspace).rename(rig.root / "elsewhere")
    suggested = visit(LIST).locator("#places option").evaluate_all("all => all.map((one) => one.value)")
    assert parent.workspace in suggested
    assert not {child.workspace, gone.workspace} & set(suggested)
