"""A turn that meets the plan's usage limit, with the real Codex and the stand-in for ChatGPT's backend."""

import json
import time
from datetime import datetime
from itertools import pairwise

from support import codex_processes, eventually, history, refused, until

from turnkeeper.api.events import format_timestamp
from turnkeeper.runners.codex.params import CONTINUATION
from turnkeeper.testing import Gate, http_error, say, shell


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def test_a_turn_waits_without_its_folder_through_a_crash_and_then_goes_on(
    chatgpt, rig, client, model, session
):
    at_limit = Gate()
    other_gate = Gate()
    notes = rig.workspace / "notes.txt"
    notes.write_text("1\n2\n3\n4\n5\n6\n7\n")

    def reach_limit(request):
        at_limit.hold()
        return chatgpt.account.usage_limit(resets_in=2)(request)

    # The other session's turn is next in line for the folder, and keeps it for as long as the test likes.
    other = client.create_session(rig.workspace).id
    model.script(shell("sed -i s/1/one/ notes.txt; echo a > first.txt"), reach_limit)
    model.script(say("half ", other_gate, "whole"), shell("sed -i s/7/seven/ notes.txt"), say("Done."))
    turn = client.send(session, "THE PROMPT", on_limit="wait", new_thread=True)
    behind = client.send(session, "the next")
    until(client, turn, "tool.completed")
    others = client.send(other, "meanwhile")
    until(client, others, "notice", code="waiting")
    assert client.session(other).blocked_by.session_id == session
    assert "blocked, waits for the turn of work in this folder" in rig.cli("ls").stdout
    chatgpt.account.check_limits = lambda: None
    at_limit.open()

    reached = until(client, turn, "limit.reached")
    until(client, others, "message.delta")
    thread = client.session(session).thread_id
    assert len(codex_processes(rig)) == 1
    assert client.turn(session, turn.id).status == "running"
    assert client.session(session).limit_resets_at == reached.data["resets_at"]
    assert client.session(other).blocked_by is None
    client.steer(session, "THE STEER")
    rig.kill_server()
    notes.write_text(notes.read_text().replace("4", "mine"))
    (rig.workspace / "mine.txt").write_text("mine\n")
    assert [file.path for file in client.diff(session).files] == ["first.txt", "notes.txt"]
    until(client, turn, "notice", code="waiting")
    assert client.session(session).blocked_by.session_id == other
    assert not history(client, session, "limit.reset")
    other_gate.open()

    assert client.wait(turn).status == "completed"
    assert client.wait(behind).status == "completed"
    assert client.session(session).thread_id == thread
    heard = model.requests[-1].text
    assert [heard.count(text) for text in ("THE PROMPT", CONTINUATION, "THE STEER")] == [1, 1, 1]
    (changed,) = history(client, session, "files.changed")
    assert changed.data["paths"] == ["first.txt", "notes.txt"]
    patch = client.diff(session, turn.id).patch
    assert "+one" in patch and "+seven" in patch and "+mine" not in patch
    client.undo(session, turn.id)
    assert notes.read_text() == "1\n2\n3\nmine\n5\n6\n7\n"
    assert rig.git("status", "--porcelain") == "?? mine.txt\n?? notes.txt\n"


def test_a_refusal_is_retryable_and_other_turns_wait_without_asking(chatgpt, rig, client, session):
    resets_at = format_timestamp(chatgpt.account.reach_limit())
    error = client.run(session, "one").error
    assert (error.code, error.retryable) == ("provider_quota_exceeded", True)
    assert error.context == {"resets_at": resets_at}

    detached = json.loads(rig.cli("run", "-s", "night", "--detach", "--json", "two").stdout)
    turn = client.turn("night", detached["id"])
    assert until(client, turn, "limit.reached").data["resets_at"] == resets_at
    assert not history(client, "night", "session.woke")
    listed = rig.cli("ls")
    assert "blocked, limit resets in " in listed.stdout
    for text in (listed.stderr, rig.cli("show", "night").stdout, rig.cli("usage").stdout):
        assert "plan: 5 h window 100% used, resets in " in text
    # The folder is free, or this would be `session_busy`.
    with refused("nothing_to_undo"):
        client.undo(session)

    client.interrupt("night")
    assert client.wait(turn).status == "interrupted"
    late = client.run("night", "three", on_limit="wait", hard_timeout=2, idle_timeout=0.01)
    assert (late.error.code, late.error.context["awaited"]) == ("hard_timeout", "the usage limit to reset")


def test_a_turn_that_was_never_sent_sends_its_prompt_after_the_reset(chatgpt, client, model, session):
    model.script(chatgpt.account.usage_limit(resets_in=4))
    client.send(session, "refused")
    turn = client.send(session, "THE PROMPT", on_limit="wait", on_failure="continue")

    assert client.wait(turn).reply == "ok"
    assert [request.prompt for request in model.requests] == ["refused", "THE PROMPT"]


def test_a_waiting_turn_that_ends_unsent_says_that_the_model_lacks_its_prompt(
    chatgpt, client, model, session
):
    chatgpt.account.reach_limit()
    hints = []
    for prompt in ("SENT", "WITHHELD"):
        turn = client.send(session, prompt, on_limit="wait")
        until(client, turn, "limit.reached")
        hints.append(client.wait(client.interrupt(session)).error.hint)
    hints.append(client.run(session, "WITHHELD", on_limit="wait", hard_timeout=1).error.hint)
    assert ["never got this turn's prompt" in hint for hint in hints] == [False, True, True]

    chatgpt.account.reach_limit(resets_in=-2)
    assert client.run(session, "go on").status == "completed"
    heard = model.requests[-1].text
    assert "SENT" in heard and "WITHHELD" not in heard


def test_a_limit_that_comes_back_at_once_is_asked_ever_more_slowly(chatgpt, client, model, session):
    past = {"used_percent": 100, "window_minutes": 300, "reset_at": int(time.time()) - 60}
    chatgpt.account.report_windows = lambda: {"primary": past}
    client.send(session, "one", on_limit="wait")

    eventually(lambda: len(history(client, session, "limit.reached")) == 3)
    times = [seconds(event.time) for event in history(client, session, "limit.reached", "limit.reset")]
    first, _, second, *_ = (later - earlier for earlier, later in pairwise(times))
    assert first > 1.5 and second > 7.5


def test_a_spent_quota_with_no_reset_time_fails(client, model, session):
    model.script(http_error(429, type="usage_limit_reached"))
    error = client.run(session, "one", on_limit="wait").error

    assert (error.code, error.retryable, error.context) == ("provider_quota_exceeded", False, {})


def test_a_waiting_turn_outlives_a_restart_and_stop_interrupts_it(chatgpt, rig, client, session):
    chatgpt.account.reach_limit()
    turn = client.send(session, "one", on_limit="wait")
    until(client, turn, "limit.reached")
    assert not codex_processes(rig)

    assert rig.cli("restart").returncode == 0
    assert client.turn(session, turn.id).status == "running"
    stopped = rig.cli("stop")
    assert stopped.returncode == 0 and "That interrupted the turns of: " in stopped.stdout
    assert json.loads(rig.cli("show", session, turn.id, "--json").stdout)["status"] == "interrupted"


def test_a_background_server_stays_for_a_waiting_turn(chatgpt, rig, model):
    rig.env["TURNKEEPER_LEAVE_AFTER"] = "2"
    model.script(chatgpt.account.usage_limit(resets_in=6))
    assert rig.cli("run", "--detach", "one").returncode == 0

    # Any request would keep the server too.
    eventually(lambda: len(model.requests) == 2)
    assert model.requests[-1].prompt == CONTINUATION
