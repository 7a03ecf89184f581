"""What Codex's default model does differently: its questions, its answers in parts, and its compactions."""

import json
import os
import pty
import subprocess

import pytest
from support import eventually, history, refused, until

from turnkeeper.testing import Gate, ask, say, shell, together

pytestmark = pytest.mark.usefixtures("chatgpt")

QUESTION = ask("Which colour?", "red", "blue")


def test_a_question_makes_the_session_wait_notifies_and_its_answer_steers_the_turn(rig, model):
    heard = rig.root / "heard"
    rig.env["TURNKEEPER_NOTIFY"] = f"cat >> {heard}"
    client = rig.client
    session = client.create_session(rig.workspace, "work").id
    model.script(QUESTION, say("Meanwhile", Gate()), say("Blue it is."))
    turn = client.send(session, "paint it")
    asked = until(client, turn, "approval.requested", kind="question", needs_person=True).data
    eventually(lambda: len(model.requests) == 2)

    assert client.session(session).state == "waiting"
    assert [option["label"] for option in asked["questions"][0]["options"]] == ["red", "blue"]
    eventually(lambda: heard.exists() and "Which colour?" in heard.read_text())
    with refused("invalid_request"):
        client.approve(session, asked["id"])
    assert rig.cli("answer", "work", "blue").returncode == 0

    assert client.wait(turn).reply == "Blue it is."
    assert model.requests[-1].prompt.endswith("> Which colour?\nblue")
    assert client.session(session).state == "idle"
    assert client.verify(session).equal


def test_a_question_outlives_its_turn_its_codex_and_the_server(rig, client, model, session):
    model.script(QUESTION, say("Tell me the colour."), say("Blue it is."))
    assert client.run(session, "paint it").reply == "Tell me the colour."
    assert client.sleep(session).state == "waiting"
    rig.kill_server()

    (asked,) = client.approvals().items
    client.approve(session, asked.id, answers={"q1": "blue"})
    with refused("approval_not_found"):
        client.approve(session, asked.id, answers={"q1": "red"})

    answering, _ = client.turns(session).items
    assert client.wait(answering).reply == "Blue it is."
    assert client.session(session).state == "idle"


def test_run_in_a_terminal_asks_and_follows_the_turn_that_a_late_answer_starts(rig, client, model, session):
    model.script(QUESTION, say("Tell me the colour."), say("Blue it is."))
    keyboard, terminal = pty.openpty()
    command = rig.command("run", "-s", "work", "paint it")
    with subprocess.Popen(
        command, env=rig.env, cwd=rig.workspace, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE
    ) as run:
        eventually(lambda: history(client, session, "turn.ended"))
        os.write(keyboard, b"y\nblue\n")
        assert run.stdout.read() == b"Blue it is.\n"
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(("approvals", "by"), [("deny", "policy"), ("ask", "timeout")])
def test_the_model_is_told_when_nobody_will_answer(rig, model, approvals, by):
    rig.env["TURNKEEPER_APPROVAL_TIMEOUT"] = "0.5"
    client = rig.client
    session = client.create_session(rig.workspace, approvals=approvals).id
    model.script(QUESTION)
    model.script(say("I chose red."), when="Nobody will answer")
    model.fallback = say("Waiting", Gate())

    assert client.run(session, "paint it").reply == "I chose red."
    assert [event.data["by"] for event in history(client, session, "approval.resolved")] == [by]


def test_the_model_is_told_why_a_person_will_not_answer(client, model, session):
    model.script(QUESTION)
    model.script(say("I chose red."), when="Ask design")
    model.fallback = say("Waiting", Gate())
    turn = client.send(session, "paint it")
    client.deny(session, until(client, turn, "approval.requested").data["id"], reason="Ask design")

    assert client.wait(turn).reply == "I chose red."


def test_a_question_is_dropped_by_a_denial_a_new_prompt_an_interrupt_and_a_close(client, model, session):
    def leave_question():
        model.script(QUESTION, say("Tell me."))
        client.run(session, "paint it")
        (asked,) = client.session(session).pending_approvals
        return asked

    client.deny(session, leave_question().id)
    assert client.session(session).state == "idle"

    leave_question()
    client.run(session, "never mind")
    assert client.session(session).state == "idle"

    gate = Gate()
    model.script(QUESTION, say(gate))
    turn = client.send(session, "paint it")
    until(client, turn, "approval.requested")
    gate.wait_until_reached()
    client.wait(client.interrupt(session))
    assert client.session(session).state == "idle"

    leave_question()
    assert client.close_session(session).state == "closed"
    assert len(history(client, session, "approval.resolved")) == 4


def test_the_reply_has_every_part_of_the_answer_and_no_commentary(rig, client, model, session):
    model.script(
        together(say("Looking.", phase="commentary"), say("One.", phase="partial_answer"), shell("true")),
        together(say("Two.", phase="partial_answer"), say("Checking.", phase="commentary"), shell("true")),
        say("Three.", phase="final_answer"),
    )
    assert client.run(session, "count").reply == "One.\n\nTwo.\n\nThree."

    (rollout,) = rig.data.rglob("rollout-*.jsonl")
    replayed = rig.cli("replay", str(rollout), "--json").stdout
    assert json.dumps("One.\n\nTwo.\n\nThree.") in replayed


def test_a_compactions_tokens_count_once(client, model, session):
    client.run(session, "one")
    model.script(say("summary", input_tokens=5000))
    assert client.wait(client.compact(session)).usage.total_tokens == 5010
    assert client.run(session, "two").usage.total_tokens == 110
    assert client.session(session).usage.total_tokens == 5230


def test_a_compaction_within_a_turn_counts_towards_its_budget(rig, client, model):
    rig.configure_codex(model_auto_compact_token_limit=50)
    session = client.create_session(rig.workspace).id
    model.script(shell("true"), say("summary", input_tokens=5000), say(Gate()))

    turn = client.run(session, "go", token_budget=1000)
    assert (turn.error.code, turn.usage.total_tokens) == ("token_budget_exceeded", 5120)
