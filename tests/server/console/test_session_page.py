"""A session's page, where timing, order or length could mislead a person."""

import re
import time

import pytest
from playwright.sync_api import expect
from sandbox.scratch_host import serving
from server.console.browsing import (
    ESCALATED,
    PHONE,
    add_member,
    button,
    hold_requests,
    signed_in,
    take_request,
    use_shortcut,
    write,
)
from server.console.seeding import message, seed, turn
from support import history, refused, until

from turnkeeper.api.catalogue import CATALOGUE
from turnkeeper.api.sessions import ImagePart, TextPart
from turnkeeper.testing import Gate, ask, http_error, patch, say, shell, stall, together

pytestmark = pytest.mark.xdist_group("console-session")

PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
ASK_AGAIN = "document.dispatchEvent(new Event('visibilitychange'))"
SELECTED = "getSelection().toString()"


def numbered(word, count):
    return "\n".join(f"{word} {number}" for number in range(1, count + 1))


def test_each_turn_has_its_own_undo_and_then_redo(rig, client, model, start, visit):
    session = start("undoing")
    folder = rig.root / "undoing"
    for name in ("first", "second"):
        model.script(shell(f"echo {name} > {name}.txt"), when=f"write {name}")
    client.run(session.id, "write first")
    page = visit("/sessions/undoing")
    first = page.locator(".turn-changes").first
    first.get_by_text("1 file changed").click()
    expect(first.locator(".added")).to_have_text("first")

    button(first, "Undo").press("Enter")
    expect(page.locator("#undo li")).to_have_text(["first.txt"])
    client.run(session.id, "write second")
    expect(page.locator("[data-undo]")).to_have_count(2)
    button(page, "Undo changes").click()
    expect(first.get_by_text("Undone")).to_be_visible()
    expect(button(first, "Redo")).to_be_focused()
    assert [file.name for file in folder.glob("*.txt")] == ["second.txt"]

    # Redo is the turn's own too, and not that of whatever was undone last.
    client.undo(session.id, "2")
    page.reload()
    expect(page.locator("[data-undo]")).to_have_text(["Redo", "Redo"])
    button(first, "Redo").click()
    button(page, "Redo changes").click()
    expect(page.locator("[data-undo]")).to_have_text(["Undo", "Redo"])
    assert [file.name for file in folder.glob("*.txt")] == ["first.txt"]
    with refused("nothing_to_undo"):
        client.undo(session.id, "1", redo=True)
    assert "Brought back the changes of turn 2" in rig.cli("undo", "undoing", "--redo", "--json").stdout


def test_the_queue_is_read_whole_and_a_double_click_settles_one_message(client, model, start, visit):
    session = start("queueing")
    gate = Gate()
    model.script(together(say("early"), shell("true")), say(gate, "late ", Gate()), when="step 1")
    client.send(session.id, [TextPart(text=numbered("step", 60)), ImagePart(url=PIXEL)])
    for text in (numbered("item", 80), "two", "three", "four"):
        client.send(session.id, text)
    page = visit("/sessions/queueing")
    expect(page.locator(".prompt > pre")).to_have_text(numbered("step", 40))
    expect(page.locator(".prompt")).to_contain_text(re.compile("20 more lines.*1 image", re.S))
    page.locator(".queued summary").first.press("Enter")
    expect(page.locator(".queued pre")).to_have_text(numbered("item", 80))
    page.locator(".queued summary").first.press("Enter")

    def double_click(name, *, leaving):
        """The second click comes once the row above has moved into the place of the first."""
        button(page.locator(".queued").last, name).hover()
        for count in (1, 2):
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            expect(page.locator(".queued")).to_have_count(leaving)

    gate.wait_until_reached()
    double_click("Cancel", leaving=3)
    gate.open()
    expect(page.locator(".prose")).to_have_text(["early", "late"])
    button(page, "Interrupt").click()
    expect(page.locator(".queued .state")).to_have_text(["held"] * 3)
    for _ in ("as it happened", "when opened again"):
        expect(page.locator(".ending .state")).to_have_text(["interrupted", "cancelled"])
        page.reload()
    double_click("Release", leaving=2)
    expect(page.locator(".ending .state").last).to_have_text("completed")
    assert len(client.session(session.id).held_turns) == 2


def test_a_steer_shows_that_it_had_images(client, model, start, visit):
    model.script(stall("looking"), when="look here")
    until(client, client.send(start("steered").id, "look here"), "message.delta")
    client.steer("steered", [TextPart(text="and here"), ImagePart(url=PIXEL), ImagePart(url=PIXEL)])
    expect(visit("/sessions/steered").locator(".steer")).to_have_text(re.compile(r"and here\s*2 images"))


def test_an_unanswered_message_outlasts_its_tab_and_is_not_sent_once_it_is_old(client, start, visit, profile):
    session = start("closing")
    page = visit("/sessions/closing")
    held = hold_requests(page, "**/turns")
    page.keyboard.type("never arrived\n")
    take_request(page, held).abort()
    page.keyboard.type(", and more")
    page.close()
    profile.clock.set_fixed_time(time.time() + 3600)
    expect(visit("/sessions/closing").get_by_label("Message")).to_have_value("never arrived, and more")
    assert client.session(session.id).turns == 0


def test_a_verdict_stands_by_its_command_and_a_long_one_keeps_its_buttons_in_view(
    client, model, start, visit
):
    session = start("judging")
    both = together(shell("echo one", **ESCALATED), shell("echo two", **ESCALATED))
    model.script(both, shell(numbered("echo", 27), **ESCALATED), when="ask twice")
    client.send(session.id, "ask twice")
    page = visit("/sessions/judging")
    expect(page.locator(".approval")).to_have_count(2)
    earlier, later = page.locator(".approval .command").all_inner_texts()
    button(page.locator(".approval").last, "Deny").click()
    expect(page.locator(".approval")).to_have_count(1)
    button(page, "Approve").click()

    expect(page.locator(".approval")).to_contain_text("27 lines")
    for viewport in (page.viewport_size, PHONE):
        page.set_viewport_size(viewport)
        for part in (button(page, "Approve"), button(page, "Deny"), page.get_by_text("write anywhere")):
            expect(part).to_be_in_viewport(ratio=1)
    button(page, "Interrupt").click()
    for _ in ("as it happened", "when opened again"):
        verdicts = (f"{earlier}.*Approved by", f"{later}.*Denied by", "echo 1 ….*Never answered")
        expect(page.locator(".asked")).to_have_text([re.compile(text, re.S) for text in verdicts])
        expect(page.locator(".progress")).to_have_attribute("data-state", "interrupted")
        page.reload()


def test_a_question_that_the_agent_does_not_wait_on_is_answered_or_declined(client, model, start, visit):
    session = start("curious", model="gpt-6.2-sol")
    model.script(ask("Which store?", "SQLite", "PostgreSQL"), say("Meanwhile, I read."), when="build")
    model.script(ask("Which port?"), say("Noted."), when="Which store?\nPostgreSQL")
    page = visit("/sessions/curious")
    page.set_viewport_size(PHONE)
    write(page, "build")
    expect(page.locator(".ending")).to_contain_text("completed")
    expect(page.locator(".approval h2")).to_have_text("The agent has a question")
    for key in ("Escape", "a", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Which store?")).to_have_value("PostgreSQL")
    button(page, "Answer").press("Enter")

    expect(page.locator(".prose").last).to_have_text("Noted.")
    expect(page.get_by_label("Which port?")).to_be_visible()
    button(page, "Decline").click()
    verdicts = ("Which store.*Answered by console: PostgreSQL", "Which port.*Denied by console")
    expect(page.locator(".asked")).to_have_text([re.compile(text, re.S) for text in verdicts])
    assert client.session(session.id).pending_approvals == []


def test_typing_goes_to_the_composer_and_a_reload_neither_drafts_nor_doubles_a_send(client, start, visit):
    session = start("typing")
    page = visit("/sessions/typing")
    composer = page.get_by_label("Message")
    page.keyboard.type("please")
    page.get_by_text("Nothing said yet").click()
    page.keyboard.type("stop")
    expect(composer).to_have_value("pleasestop")

    for text, arrives in (("arrived", True), ("lost on the way", False)):
        held = hold_requests(page, "**/turns")
        composer.fill(text)
        composer.press("Enter")
        request = take_request(page, held)
        if arrives:
            request.fetch()
        page.keyboard.type("next")
        page.route("**/turns", lambda route: route.continue_())
        with page.expect_response("**/turns"):
            page.reload()
        expect(page.locator(".prompt").last).to_have_text(text)
        expect(composer).to_have_value("next")
    assert [event.data["input"] for event in history(client, session.id, "turn.queued")] == [
        "arrived",
        "lost on the way",
    ]
    use_shortcut(page, "s")
    expect(page.get_by_role("heading", name="Sessions")).to_be_visible()


def test_a_selection_outlasts_the_stream_and_a_moved_file_shows_only_its_lines(client, model, start, visit):
    session = start("selecting")
    first, second = Gate(), Gate()
    moving = patch("*** Update File: README.md\n*** Move to: GUIDE.md\n@@\n+more")
    model.script(moving, say("**chosen** words ", first, "go on ", second, "and end"), when="move")
    client.send(session.id, "move")
    page = visit("/sessions/selecting")
    page.locator(".prose strong").dblclick()
    for gate, text in ((first, "chosen words go on"), (second, "chosen words go on and end")):
        gate.open()
        expect(page.locator(".prose")).to_have_text(text)
        assert page.evaluate(SELECTED) == "chosen"
    expect(page.locator(".ending")).to_be_visible()
    assert page.evaluate(SELECTED) == "chosen"
    expect(page.locator(".diff summary")).to_contain_text("moved to GUIDE.md")
    expect(page.locator(".diff tr").last).to_have_text("more")


def test_a_long_code_block_that_still_streams_opens_as_code(rig, visit):
    lines = [f"_{number}_\n" for number in range(4500)]
    seed(rig, {"coding": turn("t", *message("m", ["```\n", *lines], completed=False))})
    page = visit("/sessions/coding")
    expect(page.locator(".prose pre code")).to_have_text("".join(lines))


def test_an_outage_s_error_goes_when_the_server_is_back(client, start, visit):
    start("outage")
    page = visit("/sessions/outage")
    fault = {"code": "store_unavailable", "status": 503, "title": "No store", "detail": "Away.", "hint": ""}
    page.route("**/v1/console/**", lambda route: route.fulfill(status=503, json=fault))
    page.evaluate(ASK_AGAIN)
    expect(page.get_by_role("alert")).to_contain_text("No store")
    page.unroute("**/v1/console/**")
    page.evaluate(ASK_AGAIN)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_problems_are_said_in_the_console_s_terms(client, visit):
    page = visit("/sesions/typo")
    expect(page.get_by_role("heading", name="No such page")).to_be_visible()

    hints = page.evaluate(
        """async (hints) => {
            const { rewordHint } = await import("/static/wording.js");
            return hints.map((pair) => rewordHint(...pair)).join("\\n");
        }""",
        [(code, entry.hint) for code, entry in CATALOGUE.items()],
    )
    assert not re.search(r"--\w|`detail`", re.sub("`(turnkeeper|codex) .*?`", "", hints))
    assert "turnkeeper doctor`" in hints


def test_a_member_is_offered_only_what_a_member_may_do(rig, client, model, profile):
    member = add_member(client, "guest", rig.workspace)
    session = member.create_session(repository=str(rig.workspace))
    model.script(*[http_error(401)] * 3, when="fail")
    assert "codex login" in member.run(session.id, "fail").error.hint
    with serving("127.0.0.2") as site:
        model.script(
            shell(f"curl -s http://127.0.0.2:{site.server_port}/", yield_time_ms=30_000), when="reach"
        )
        until(member, member.send(session.id, "reach"), "approval.requested")
        page = signed_in(profile, member, f"/sessions/{session.id}")
        expect(page.locator(".approval button")).to_have_text(["Deny"])
        expect(page.locator("#conversation .hint")).to_have_text("Ask an admin.", use_inner_text=True)
        member.close_session(session.id)
