"""The console as a person uses it: in Chromium, on the real Codex."""

import re
import zipfile
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from sandbox.scratch_host import serving
from server.console.browsing import ESCALATED, PHONE, button, go, use_shortcut, write
from support import eventually, history, mcp_server, until

from turnkeeper.testing import Gate, call, cut, http_error, mcp, patch, say, shell, spawn_agent, stall

pytestmark = pytest.mark.xdist_group("console")


def test_a_session_is_started_by_keyboard_and_its_turn_streams_in(rig, model, visit):
    gate, folder = Gate(), rig.repository("typed")
    model.script(
        call("update_plan", {"plan": [{"step": "look", "status": "pending"}]}),
        shell("echo some output; exit 3"),
        patch("*** Add File: a.py\n+import os"),
        call("update_plan", {"plan": [{"step": "look", "status": "completed"}]}),
        cut("first attempt"),
        say("**Half** way", gate, " and done."),
        when="build it",
    )
    page = visit("/sessions")
    page.keyboard.press("n")
    for text, key in (("/no/such/folder", "Tab"), ("build it", "Tab"), ("typed", "Enter")):
        page.keyboard.type(text)
        page.keyboard.press(key)
    expect(page.locator("dialog .problem")).to_contain_text("Name an existing folder")
    page.get_by_label("Workspace").first.fill(f" {folder} ")
    page.keyboard.press("Enter")

    expect(page.locator(".prose strong")).to_have_text("Half")
    gate.open()
    expect(page.locator(".ending")).to_contain_text("completed")
    for _ in ("as it streamed", "when opened again"):
        expect(page.locator(".prompt")).to_have_text(["build it"])
        expect(page.locator(".prose")).to_have_text(["Half way and done."])
        expect(page.locator(".tool")).to_have_text(
            re.compile(r"echo some output.*exit 3\s+some output", re.S)
        )
        expect(page.locator(".block:has(> .diff) + .block .plan .done")).to_have_text(["look"])
        expect(page.locator(".diff .added .keyword")).to_have_text("import")
        page.reload()

    page.get_by_role("link", name="Turn 1 timeline").click()
    labels = page.locator(".spans .title")
    expect(labels.first).to_have_text("In the queue")
    assert {"Starting Codex", "Model", "echo some output; exit 3", "a.py"} < set(labels.all_inner_texts())
    expect(page.locator(".spans .kind-retry")).to_have_count(1)
    page.locator("summary", has_text="message.completed").press("Enter")
    expect(page.locator(".frames")).to_contain_text('"method": "item/completed"')


def test_a_turn_is_steered_and_interrupted_and_what_it_held_is_released_or_cancelled(model, start, visit):
    page = visit(f"/sessions/{start('control').id}")
    expect(page.get_by_text("Nothing said yet")).to_be_visible()
    model.script(stall("going right"), when="walk")
    model.script(stall("going left"), when="turn left")
    model.script(http_error(429), when="rest")
    write(page, "walk")
    expect(page.locator(".prose")).to_have_text(["going right"])
    write(page, "turn left", "Alt+Enter")
    expect(page.locator(".prose")).to_have_text(["going right", "going left"])
    write(page, "never mind")
    write(page, "rest")

    button(page, "Interrupt").click()
    expect(page.locator(".queued .state")).to_have_text(["held", "held"])
    use_shortcut(page, "s")
    row = page.locator(".row", has_text="control")
    expect(row.locator(".gist")).to_have_text("2 held walk")
    row.get_by_role("link").click()
    button(page.locator(".queued").first, "Cancel").click()
    expect(page.locator(".queued")).to_have_count(1)
    button(page, "Release").click()
    expect(page.locator(".ending .state")).to_have_text(["interrupted", "cancelled", "failed"])
    expect(page.locator("#conversation .hint").last).to_have_text("Wait, then go on.")

    button(page, "Fork").click()
    page.keyboard.type("control-2\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("control-2")
    page.get_by_role("link", name="Read what came before").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("control")


def test_a_host_is_approved_for_the_session(client, model, start, visit):
    session = start("fetching")
    with serving("127.0.0.2") as site:
        host = f"127.0.0.2:{site.server_port}"
        model.script(
            shell(f"until curl -sf http://{host}/; do sleep 0.1; done", yield_time_ms=30_000), when="fetch"
        )
        page = visit("/sessions")
        turn = client.send(session.id, "fetch")
        page.locator(".row", has_text=f"Connect to {host}").get_by_role("link").click()
        expect(page.locator(".approval")).to_contain_text("asks to reach a host")
        button(page, "Allow for this session").click()
        assert until(client, turn, "approval.resolved").data["scope"] == "session"
        eventually(lambda: site.seen)
    client.wait(turn)


def test_who_waits_comes_first_and_gets_approvals_and_answers(rig, client, model, start, visit):
    session = start("asking", mcp_servers={"m": mcp_server()})
    start("newer")
    options = [{"label": label, "description": f"like {label} ink"} for label in ("red", "blue")]
    question = {"id": "dataset", "header": "h", "question": "Which colour?", "options": options}
    model.script(
        shell("touch denied", **ESCALATED),
        shell("touch approved # \u202eeciton", **ESCALATED),
        call("request_user_input", {"questions": [question]}),
        mcp("m", "confirm"),
        mcp("m", "destroy", what="the cache"),
        when="ask away",
    )
    page = visit("/sessions")
    expect(page).to_have_title("Sessions · Turnkeeper")
    turn = client.send(session.id, "ask away")
    expect(page).to_have_title("(1) Sessions · Turnkeeper")
    expect(page.locator(".row .gist").first).to_contain_text("Run touch denied")
    page.keyboard.type("/NEWER\n")
    expect(page.locator("[data-row]:focus")).to_have_text("newer")
    expect(page.locator("[data-row]")).to_have_count(1)
    page.get_by_role("searchbox").fill("")
    expect(page.locator("[data-row]").first).to_have_text("asking")
    for key in ("Escape", "j", "Enter"):
        page.keyboard.press(key)

    expect(page.locator(".approval")).to_contain_text("/bin/bash -c 'touch denied'")
    expect(page).to_have_title("(1) asking · Turnkeeper")
    expect(page.locator("#icon")).to_have_attribute("href", "/static/icon-waiting.svg")
    button(page, "Deny").click()
    expect(page.locator(".approval .command")).to_have_text("touch approved # \\u202eeciton")
    # The first Tab reaches the reason to deny.
    for key in ("Escape", "a", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.get_by_role("button", name="like blue ink").click()
    button(page, "Answer").click()
    page.get_by_label("count").fill("many")
    button(page, "Answer").click()
    expect(page.get_by_role("alert")).to_contain_text("The answer does not fit what was asked for: count:")
    page.get_by_label("count").fill("0")
    page.keyboard.press("Enter")
    expect(page.locator(".approval")).to_contain_text('{"what":"the cache"}')
    button(page, "Deny").click()

    assert client.wait(turn).status == "completed"
    assert [path.name for path in (rig.root / "asking").glob("*ed")] == ["approved"]
    answers = [event.data["answers"] for event in history(client, session.id, "approval.resolved")]
    assert answers[2:4] == [{"dataset": "blue"}, {"count": 0}]
    expect(page.locator(".aside b")).to_have_text(["blue", "0"])
    expect(page).to_have_title("asking · Turnkeeper")
    expect(page.locator("#icon")).to_have_attribute("href", "/static/icon.svg")


def test_a_turn_s_diff_is_shown_then_handed_off_and_undone(rig, client, model, start, visit):
    session, folder = start("edits"), rig.root / "edits"
    model.script(shell("echo 'def f(): pass' > made.py; seq 100 >> README.md; seq 1001 > z.txt"), when="edit")
    client.run(session.id, "edit")
    page = visit("/sessions/edits")
    page.get_by_text("3 files changed").click()
    expect(page.locator(".changes .title")).to_have_text(["README.md", "made.py", "z.txt"])
    expect(page.locator(".changes .added .keyword")).to_have_text(["def", "pass"])
    expect(page.get_by_text("3 files changed"), "what is unfolded stays in view").to_be_in_viewport()
    page.locator(".diff > summary").last.click()
    expect(page.locator(".diff .loaded .added")).to_have_count(1001)

    (folder / "settings.env").write_text(f"TOKEN=ghp_{'aB3x' * 9}\n")
    button(page, "Handoff").click()
    page.get_by_label("Goal").fill("Finish made.py")
    button(page, "Download").click()
    expect(page.locator("#suspects li")).to_have_text(["settings.env"])
    page.get_by_label("may hold a secret").select_option("Leave them out")
    with page.expect_download() as download:
        button(page, "Download").click()
    assert rig.cli("handoff", "verify", str(download.value.path())).returncode == 0
    assert b"Finish made.py" in zipfile.ZipFile(download.value.path()).read("HANDOFF.md")

    button(page, "Undo").click()
    button(page, "Undo changes").click()
    expect(page.locator(".aside").last).to_contain_text("made.py")
    assert rig.git("status", "--short", cwd=folder) == "?? settings.env\n"


def test_a_click_opens_a_session_that_changes_between_press_and_release(client, start, visit):
    session = start("pressed")
    page = visit("/sessions?q=pressed")
    page.locator("[data-row]").hover()
    page.mouse.down()
    client.run(session.id, "hello")
    page.mouse.up()
    expect(page.locator(".prose")).to_have_text(["ok"])


def test_a_sub_agent_s_work_is_nested(client, model, start, visit):
    session, parent, child = start("nested"), Gate(), Gate()
    page = visit("/sessions/nested")
    model.script(spawn_agent("child task"), say(parent, "parent's words"), when="delegate")
    model.script(shell("echo from the child"), say(child, "child's words"), when="child task")
    turn = client.send(session.id, "delegate")
    # Were the child to end first, its report would be the parent's next prompt.
    parent.wait_until_reached()
    child.open()
    expect(page.locator(".agent")).to_contain_text("ended: completed")
    parent.open()
    client.wait(turn)
    expect(page.locator(".leaf > .block > .prose").first).to_have_text("parent's words")
    expect(page.locator(".agent .prose")).to_have_text(["child's words"])
    expect(page.locator(".agent .output")).to_have_text(["from the child"])


def test_a_killed_server_loses_and_doubles_nothing(rig, client, model, start, visit):
    session, first, second = start("restarted"), Gate(), Gate()
    model.script(say("one ", "two ", first, "three ", "four ", second, "five"), when="count up")
    page = visit("/sessions/restarted")
    write(page, "count up")
    expect(page.locator(".prose")).to_have_text(["one two"])

    rig.kill_server()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    first.open()
    page.get_by_label("Message").fill("sent while it was down")
    page.keyboard.press("Enter")
    client.session(session.id)
    expect(page.locator(".prose")).to_have_text(["one two three four"])
    expect(page.get_by_text("Reconnecting")).to_be_hidden()
    second.open()
    expect(page.locator(".prose")).to_have_text(["one two three four five", "ok"])
    expect(page.locator(".prompt")).to_have_text(["count up", "sent while it was down"])


def test_markup_stays_text_and_long_words_fit_a_phone_on_every_page(client, model, start, visit, profile):
    markup = "<img src=x onerror=alert(1)><script>alert(1)<"
    session = start(f"{markup} 100% ?#")
    reply = f"{markup}\n\n[a](javascript:alert(1)) ![b]({model.url}/b.png) {'long' * 200}"
    model.script(
        shell(f"echo '{markup}'"),
        patch(f"*** Add File: {markup}.html\n+{markup}{'long' * 200}"),
        say(reply),
        shell(f"echo '{markup}{'long' * 200}'", **ESCALATED),
        when=markup,
    )
    turn = client.run(session.id, markup)
    until(client, client.send(session.id, markup), "approval.requested")
    requested = []
    profile.on("request", lambda request: requested.append(request.url))

    page = visit("/sessions")
    page.set_viewport_size(PHONE)
    by_name = f"/sessions/{quote(session.name, safe='')}"
    for path in ("/sessions", f"{by_name}/turns/{turn.id}", by_name):
        go(page, client.endpoint.url + path)
        expect(page.locator("main")).to_contain_text(markup)
        assert page.locator("main :is(img, script, [onerror], a[href^=javascript])").count() == 0
        for box in page.locator("html, #scroller, .pending").all():
            assert box.evaluate("box => box.scrollWidth <= box.clientWidth"), path
    assert all(url.startswith(client.endpoint.url) for url in requested)

    expect(page.get_by_role("heading", level=1)).to_have_text(session.name)
    colours = set()
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_tab_holds_no_connection_open_while_three_others_do_and_is_still_live(client, start, visit):
    session = start("watched")
    page = visit("/sessions/watched")
    page.wait_for_event("request", lambda request: "wait=" in request.url)
    page.evaluate(
        """Promise.all([0, 1, 2].map((slot) => new Promise((taken) =>
            navigator.locks.request(`waiting-${slot}`, () => new Promise(() => taken())))))"""
    )
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    client.run(session.id, "hello")
    expect(page.locator(".prose")).to_have_text(["ok"])
    assert not [url for url in requested if "wait=" in url]
