"""The inbox, tasks, review and the pages around them, as a person uses them."""

import re
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect
from server.console.browsing import (
    ESCALATED,
    PHONE,
    add_member,
    button,
    confirm,
    go,
    hold_requests,
    signed_in,
    take_request,
    use_shortcut,
)
from server.console.seeding import seed, turn, with_storage
from support import refused, until
from tasks.agents import commit, finish, works

from turnkeeper.api.events import format_timestamp
from turnkeeper.api.plans import PlanUsage, UsageWindow
from turnkeeper.journal.decisions import LimitReached
from turnkeeper.server.console.inbox import read_inbox
from turnkeeper.server.console.templating import environment
from turnkeeper.store.usage import save_plan
from turnkeeper.testing import Gate, Rig, http_error, say, shell

pytestmark = pytest.mark.xdist_group("console-review")


def item(page, name):
    return page.locator(".item").filter(has=page.get_by_role("link", name=name, exact=True)).first


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_the_inbox_has_all_that_needs_a_person_and_links_what_blocks(client, model, start, visit):
    page = visit()
    expect(page).to_have_title("Inbox · Turnkeeper")
    asking = start("asking")
    behind = client.create_session(asking.workspace, "behind")
    failing = Gate()
    model.script(shell("touch it", **ESCALATED), when="ask first")
    model.script(http_error(400), when="break down")
    model.script(say(failing, "never"), when="hold on")
    until(client, client.send(asking.id, "ask first"), "approval.requested")
    blocked = client.send(behind.id, "go next")
    client.run(start("broken").id, "break down")
    client.send(start("stuck").id, "hold on")
    held = client.send("stuck", "afterwards")
    failing.wait_until_reached()
    client.interrupt("stuck")
    failing.open()

    expect(page.locator(".item .state")).to_have_text(["approval", "held", "failed", "blocked"])
    expect(page).to_have_title("(3) Inbox · Turnkeeper")
    expect(item(page, "asking")).to_contain_text("Run touch it")
    button(item(page, "stuck"), "Release").click()
    assert client.wait(held).status == "completed"
    button(item(page, "broken"), "Dismiss").click()
    expect(page.locator("#waiting")).to_have_text("1")
    assert client.session("broken").failed_turn is None

    press(page, "s")
    row = page.locator(".row", has_text="behind")
    expect(row).to_contain_text(re.compile(r"blocked.*Waits for the turn of asking", re.DOTALL))
    row.get_by_role("link", name="asking").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("asking")
    page.go_back()
    row.click(position={"x": 5, "y": 5})
    page.locator(".blocker").get_by_role("link", name="asking").click()
    button(page, "Deny").click()
    assert client.wait(blocked).status == "completed"
    use_shortcut(page, "w")
    expect(page.get_by_text("Nothing needs you just now")).to_be_visible()


def test_a_session_that_waits_for_a_usage_limit_is_listed_as_blocked(tmp_path, model):
    resets_at = format_timestamp(time.time() + 3600)
    accepted, started, _ = turn("t")

    async def check(storage):
        (row,) = (await read_inbox(storage, None)).blocked
        shown = environment.globals["ui"]
        assert "blocked" in shown.session_state(row.session)
        assert f'the usage limit, which resets <time datetime="{resets_at}">' in shown.blocker(row.session)
        assert await storage.queries.count_waiting(None) == 0

    with Rig(tmp_path, model.url) as unserved:
        seed(unserved, {"night": [accepted, started, LimitReached("t", resets_at, time.time() + 3600)]})
        with_storage(unserved, check)


def test_a_task_is_started_compared_reviewed_by_keyboard_and_landed(rig, client, model, visit):
    commit(rig, {"answer": "0\n"})
    model.script(*works("echo 41 > answer"), when="find the answer")
    page = visit()
    page.get_by_role("link", name="New task").click()
    page.get_by_label("What to do").fill("find the answer")
    page.get_by_label("Name", exact=True).fill("answer")
    page.get_by_label("Workspace").fill("/no/such/folder")
    page.get_by_label("Check", exact=True).fill('echo "it is $(cat answer)"; grep -q 42 answer')
    button(page, "Start").click()
    expect(page.locator("dialog .problem")).to_contain_text("/no/such/folder")
    page.get_by_label("Workspace").fill(str(rig.workspace))
    model.script(*works("echo 42 > answer"), when="it is 41")
    button(page, "Start").click()
    expect(page.locator(".attempt .state")).to_have_text(["failed", "passed"])
    expect(page.locator(".attempt .output")).to_have_text(["it is 41", "it is 42"])
    expect(page.locator(".subject .state")).to_have_text("passed")

    press(page, "w")
    expect(item(page, "answer")).to_contain_text("+1 −1")
    press(page, "j", "Enter")
    expect(page.locator(".file .added")).to_have_text(["42"])
    expect(button(page, "Comment")).to_be_visible()
    press(page, "j", "ArrowDown", "c")
    page.keyboard.type("Keep this.")
    press(page, "Escape", "ArrowDown", "c")
    page.keyboard.type("Say why.")
    model.script(*works("echo because > why"), when="Say why.")
    press(page, "Escape", "m")
    page.keyboard.type("Nearly there.")
    button(page, "Send").press("Enter")
    expect(page.locator(".tree a")).to_have_text(["answer", "why"])
    assert (
        client.turns("answer")
        .items[0]
        .input.endswith(
            "Nearly there.\n\nanswer:1 (a removed line)\n> 0\nKeep this.\n\nanswer:1\n> 42\nSay why."
        )
    )
    expect(page.locator(".remark")).to_have_count(0)

    (rig.workspace / "why").write_text("mine\n")
    confirm(page, "Land")
    expect(page.locator("#toast")).to_contain_text("why")
    (rig.workspace / "why").unlink()
    confirm(page, "Land")
    expect(page.locator("#news")).to_contain_text("answer landed on")
    expect(page.locator(".subject .state")).to_have_text("landed")
    assert (rig.workspace / "why").read_text() == "because\n"
    assert not client.task("answer").needs_review


def test_candidates_stand_side_by_side_and_another_is_chosen(rig, client, model, visit):
    work = iter(["seq 3 > ok", "seq 2 > ok"])

    def answer(request):
        has_worked = "call_id" in request.body["input"][-1]
        return (say("Done.") if has_worked else shell(next(work)))(request)

    model.script(*[answer] * 4, when="race")
    finish(client, "race", rig.repository("race"), name="race", best_of=2)
    page = visit("/tasks/race")
    expect(page.locator(".candidate.chosen .added")).to_have_text(["1", "2"])
    left, right = (each.bounding_box() for each in page.locator(".candidate").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]

    page.locator(".candidate:not(.chosen)").get_by_role("link", name="Review").click()
    expect(page.locator(".file .added")).to_have_text(["1", "2", "3"])
    expect(button(page, "Land")).to_have_count(0)
    button(page, "Choose").click()
    button(page, "Land").click()
    expect(page.locator("#confirm")).to_contain_text("has not passed a check")
    press(page, "Enter")
    task = client.task("race")
    assert (task.changes.additions, task.landed_on, task.needs_review) == (3, None, True)
    assert not client.dismiss_task("race").needs_review


def test_a_batch_is_started_and_a_discarded_task_s_files_come_back_from_the_trash(rig, client, model, visit):
    folder = rig.repository("batch")
    model.script(*works("echo kept > notes"), when="write notes")
    page = visit("/tasks")
    press(page, "n")
    page.keyboard.type("write notes")
    page.get_by_label("Name", exact=True).fill("notes")
    for prompt in ("not this one", "do nothing"):
        button(page, "Add another task").click()
        page.keyboard.type(prompt)
    button(page, "Remove").nth(1).click()
    page.get_by_label("Batch name").fill("monday")
    page.get_by_label("Workspace").fill(str(folder))
    button(page, "Start").click()
    expect(page.locator("[data-row] .state")).to_have_text(["unchanged", "unchecked"])
    page.get_by_role("link", name="Unchecked 1", exact=True).click()
    expect(page.locator("[data-row] b")).to_have_text(["notes monday"])

    page.locator("[data-row]").click()
    confirm(page, "Discard")
    expect(page.locator("#news")).to_have_text("Removed notes.")
    with refused("task_not_found"):
        client.task("notes")
    page.get_by_role("link", name="Trash").click()
    entry = page.locator(".card", has_text="notes")
    entry.locator("summary").click()
    expect(entry).to_contain_text("Name a place for the files.")
    entry.get_by_label("Into a folder").fill(str(rig.root / "back"))
    confirm(page, "Restore")
    expect(page.locator("#news")).to_contain_text("Restored 1 file")
    assert (rig.root / "back/notes").read_text() == "kept\n"
    confirm(page, "Empty the trash")
    expect(page.get_by_role("heading", name="The trash is empty")).to_be_visible()


def test_200_files_load_as_they_are_reached_and_are_applied_closed_and_removed(rig, client, model, visit):
    folder = rig.repository("wide")
    (folder / "long.txt").write_text("".join(f"line {number}\n" for number in range(1, 41)))
    rig.git("add", ".", cwd=folder)
    rig.git("commit", "-qm", "More", cwd=folder)
    client.create_session(folder, "wide", worktree=True)
    edits = "mkdir -p src/deep; for n in $(seq 101 298); do seq $n $((n + 9)) > src/deep/f$n.py; done"
    edits += "; seq -s ' ' 900 > src/deep/f249.py"
    model.script(*works(f"{edits}; sed -i s/20/twenty/ long.txt; ln -sf long.txt README.md"), when="spread")
    client.run("wide", "spread")

    page = visit("/sessions/wide")
    use_shortcut(page, "r")
    expect(page.locator(".tree a")).to_have_count(200)
    expect(page.locator(".tree nav summary")).to_have_text(["src/deep"])
    expect(page.locator("[data-path='README.md'] :is(.removed, .added)")).to_have_text(
        ["A scratch repository.", "long.txt"]
    )
    long = page.locator("[data-path='long.txt']")
    held = hold_requests(page, "**/*whole=true")
    long.locator(".hunk").click()
    long.locator(".added [data-number='20']").click()
    with page.expect_request_finished(lambda request: "whole=true" in request.url):
        take_request(page, held).continue_()
    page.keyboard.type("its letters stay text", delay=5)
    expect(long.get_by_label("Comment")).to_have_value("its letters stay text")
    long.get_by_label("Comment").fill("")
    press(page, "Escape")
    expect(long.locator(".context")).to_have_count(39)
    page.get_by_role("link", name="f250.py").click()
    far = page.locator("[data-path='src/deep/f250.py']")
    expect(far.locator(".added").first).to_be_in_viewport()
    expect(page.locator("[data-path='src/deep/f249.py'] .added")).to_have_count(1)
    assert far.bounding_box()["y"] == pytest.approx(56, abs=10), "the files above do not push it down"
    assert page.locator(".file table").count() < 40
    far.locator(".added [data-number='2']").click()
    page.keyboard.type("Too large.")
    page.reload()
    expect(far.get_by_label("Comment")).to_have_value("Too large.")
    button(page, "Send 1 comment").click()
    button(page, "Send").click()
    expect(page.locator("#news")).to_contain_text("has gone to the agent")
    sent = client.wait(client.turns("wide").items[0])
    assert (sent.number, sent.input.splitlines()[2:]) == (2, ["src/deep/f250.py:2", "> 251", "Too large."])

    button(page, "Apply").click()
    expect(page.locator("#confirm li").last).to_have_text("and 180 more")
    assert not (folder / "src").exists()
    button(page.locator("#confirm"), "Apply").click()
    expect(page.locator("#news")).to_contain_text("Applied the changes to 200 files")
    assert (folder / "src/deep/f298.py").exists()

    client.exec("wide", ["sh", "-c", "echo more > unsaved"])
    page.get_by_role("link", name="wide").click()
    page.get_by_label("More actions").click()
    confirm(page, "Close")
    expect(page.locator(".identity .state")).to_have_text("closed")
    page.get_by_label("More actions").click()
    confirm(page, "Remove")
    expect(page.locator("#confirm")).to_contain_text("all the same")
    button(page.locator("#confirm"), "Remove").click()
    expect(page.locator("#news")).to_have_text("Removed wide.")
    assert any("unsaved" in entry.paths for entry in client.trash().items)


def test_folders_are_browsed_and_a_file_is_read_and_downloaded(start, visit):
    folder = Path(start("browsed").workspace)
    (folder / "a b#").mkdir()
    (folder / "a b#/page.html").write_text("<script>alert(1)</script>\nsecond\n")
    (folder / "a b#/data.bin").write_bytes(bytes(range(256)))
    page = visit("/sessions/browsed")
    page.get_by_label("More actions").click()
    page.get_by_role("link", name="Files").click()
    page.get_by_role("link", name="a b#/").click()
    page.get_by_role("link", name="page.html").click()
    expect(page.locator(".code tr")).to_have_text(["<script>alert(1)</script>", "second"])

    page.get_by_role("link", name="a b#").click()
    page.get_by_role("link", name="data.bin").click()
    expect(page.get_by_text("It is not text")).to_be_visible()
    with page.expect_download() as saving:
        press(page, "d")
    saved = saving.value
    assert (saved.suggested_filename, saved.path().read_bytes()) == ("data.bin", bytes(range(256)))


def test_a_trigger_is_run_stops_itself_in_the_inbox_and_is_resumed_and_removed(rig, client, model, visit):
    model.script(http_error(400), when="tidy up")
    task = {"input": "tidy up", "workspace": rig.repository("nightly")}
    client.create_trigger("nightly", task, cron="0 3 29 2 *", max_failures=1)
    page = visit("/triggers")
    button(page, "Run now").click()
    expect(item(page, "nightly")).to_contain_text("1 run failed in a row")
    client.dismiss_task(client.trigger("nightly").last_run.task_id)
    others = len([task for task in client.tasks().items if task.needs_review])
    expect(page.locator("#waiting")).to_have_text(str(others + 1))
    press(page, "w")
    button(item(page, "nightly"), "Resume").click()
    expect(item(page, "nightly")).to_have_count(0)
    expect(page.locator("#waiting")).to_have_text(str(others))

    page.get_by_role("link", name="Triggers").click()
    page.get_by_role("link", name="nightly").click()
    expect(page.locator(".item .state")).to_have_text(["failed"])
    button(page, "Pause").click()
    expect(page.locator(".subject .state")).to_have_text("paused")
    confirm(page, "Remove")
    expect(page.get_by_text("No triggers yet")).to_be_visible()

    press(page, "n")
    fields = {"Name": "leap", "schedule": "0 3 29 2 *", "What to do": "tidy", "Workspace": task["workspace"]}
    for label, value in fields.items():
        page.get_by_label(label).fill(str(value))
    button(page, "Add").click()
    expect(page.locator(".subject")).to_have_text("leapactive")
    assert client.trigger("leap").task.input == "tidy"


def test_a_member_is_named_is_not_offered_health_and_sees_only_their_own(rig, client, browser, visit):
    member = add_member(client, "maya", rig.workspace)
    page = visit("/sign-ins")
    expect(page.locator("#caller")).to_have_text("Server · admin")
    expect(page.get_by_role("link", name="Health")).to_be_visible()
    with browser.new_context() as other:
        theirs = signed_in(other, member, "/sign-ins")
        expect(theirs.locator("#caller")).to_have_text("maya · member")
        expect(theirs.locator("[href='/health']")).to_have_count(0)
        expect(theirs.locator(".item")).to_have_text([re.compile(r"on Linux\s+This browser")])
        assert theirs.locator("#waiting").is_hidden() and member.caller().name == "maya"
        admins = next(each for each in client.sign_ins().items if each.token is None)
        with refused("not_found"):
            member.end_sign_in(admins.id)

        page.reload()
        button(page.locator(".item", has_text="maya"), "End").click()
        expect(theirs.locator("#dead-end")).to_contain_text("its sign-in has ended")
    assert member.sign_ins().items == []


def test_a_member_s_task_in_a_clone_is_cancelled_retried_and_reviewed(rig, client, model, profile):
    remote = rig.repository("remote")
    slow = Gate()
    model.script(say(slow, "never"), when="start slowly")
    model.script(*works("echo done > result"), when="hurry up")
    page = signed_in(profile, add_member(client, "noor", remote), "/tasks#new-task")
    page.get_by_label("What to do").fill("start slowly")
    page.get_by_label("Repository").fill(str(remote))
    button(page, "Start").click()
    slow.wait_until_reached()
    confirm(page, "Cancel task")
    expect(page.locator(".subject .state")).to_have_text("cancelled")
    slow.open()
    button(page, "Retry").click()
    page.get_by_label("Message").fill("hurry up")
    button(page.locator("#retry"), "Retry").click()
    expect(page.locator(".subject .state")).to_have_text("unchecked")

    press(page, "w")
    expect(page.locator(".item .state"), "and nothing of anyone else's").to_have_text(["unchecked"])
    page.locator(".item .cover").click()
    expect(page.locator(".file .added")).to_have_text(["done"])
    expect(page.locator(".heading button")).to_have_text(["Open pull request", "Discard"])


def test_search_finds_what_the_list_shows_and_a_reload_keeps_the_scroll(rig, client, visit):
    rig.git("clone", "-q", "--bare", ".", str(rig.root / "app.git"))
    client.create_session(name="cloned", repository=str(rig.root / "app.git"))
    seed(rig, {"Fix": [], "ÜBERWEISUNG": [], "prompted": turn("t", prompt="Rename the Straße")})
    seed(rig, {f"fix-{number}": [] for number in range(60)})
    page = visit("/sessions")
    for words, name in (("app.git", "cloned"), ("überweisung", "ÜBERWEISUNG"), ("STRASSE", "prompted")):
        page.get_by_role("searchbox").fill(words)
        expect(page.locator("[data-row]")).to_have_text([name])
    page.get_by_role("searchbox").fill("fix")
    expect(page.locator("[data-row]").first).to_have_text("Fix")

    page.evaluate("scrollTo(0, 1500)")
    page.reload()
    page.wait_for_function("() => scrollY === 1500")


def test_markup_stays_text_and_each_page_fits_a_phone(rig, client, model, visit):
    markup = f"<img src=x onerror=alert(1)>{'long' * 40}"
    window = UsageWindow(40, 300, format_timestamp(time.time() + 3.5 * 3600))
    plan = PlanUsage(login="l", plan="plus", windows=[window], reported_at=format_timestamp(time.time()))
    with_storage(rig, lambda storage: storage.database.write(lambda connection: save_plan(connection, plan)))
    model.script(*works(f"echo '{markup}' > '{markup} 100% #?'"), when=markup)
    task = finish(client, markup, rig.repository("phone"), name="phone", check=f"echo '{markup}'")

    page = visit()
    page.set_viewport_size(PHONE)
    for path in ("/", "/tasks", "/tasks/phone", "/sessions/phone/review", f"/tasks/{task.id}/review"):
        go(page, client.endpoint.url + path)
        expect(page.locator("main")).to_contain_text(markup)
        assert page.locator("main :is(img, script, [onerror])").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path

    button(page, "More").click()
    page.get_by_role("link", name="Usage").click()
    expect(page.locator(".windows")).to_have_text("5 h window 40% used Reset: in 3 h")
    expect(page.get_by_role("link", name="phone")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
