"""The same promises of every agent: the real Codex, Claude Code and Gemini CLI, and one from the settings.

Starting an agent takes seconds, so each has one server, and most tests share one session on it.
"""

import json
import os
import shutil

import psutil
import pytest
from runners.oracle import check_sent, join_message_chunks, read_frames
from support import eventually, history, need, processes_under, refused, until
from tasks.agents import finish, outcomes, works

from turnkeeper.testing import Gate, Rig, ScriptedModel, cut, http_error, say, shell, stall, write_file
from turnkeeper.testing.agents import PROGRAMS

AGENTS = [
    pytest.param(name, marks=pytest.mark.xdist_group(f"conformance-{name}")) for name in ("codex", *PROGRAMS)
]
SECRET = "correct-horse-battery"


@pytest.fixture(scope="module", params=AGENTS)
def agent(request):
    if program := PROGRAMS.get(request.param):
        need(shutil.which(program), f"{program} is not installed")
    return request.param


@pytest.fixture(scope="module")
def shared_model(agent):
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(shared_model):
    shared_model.requests.clear()
    return shared_model


def open_rig(root, model, agent):
    rig = Rig(root, model.url)
    if agent != "codex":
        rig.add_agent(agent)
    return rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory, shared_model, agent):
    with open_rig(tmp_path_factory.mktemp(agent) / "rig", shared_model, agent) as rig:
        yield rig


@pytest.fixture(scope="module")
def session(rig, agent):
    return rig.client.create_session(rig.workspace, "work", agent=agent, secrets={"PASSWORD": SECRET}).id


def asking(agent, command):
    """Run a command that the agent asks about. Codex asks only to leave its own sandbox."""
    options = {"sandbox_permissions": "require_escalated", "justification": "Needed"}
    return shell(command, **(options if agent == "codex" else {}))


def events_of(client, turn, *types):
    return [event for event in history(client, turn.session_id, *types) if event.turn_id == turn.id]


def find_tails(rig):
    found = (process.info for process in psutil.process_iter(["cmdline", "cwd"]))
    return [
        info for info in found if info == {"cmdline": ["tail", "-f", "README.md"], "cwd": str(rig.workspace)}
    ]


def streamed(client, turn):
    return "".join(event.text for event in events_of(client, turn, "message.delta"))


def test_a_turn_streams_uses_tools_is_redacted_and_can_be_undone(rig, client, model, session, agent):
    model.script(
        write_file(str(rig.workspace / "notes.txt"), "noted\n"),
        # A terminal of 80 columns would wrap this in the middle of the secret.
        asking(agent, "touch made; printf %070d 0; printenv PASSWORD"),
        say("It is ", SECRET[:9], SECRET[9:], ", done."),
    )
    turn = client.send(session, "work")
    approval = until(client, turn, "approval.requested").data
    assert (approval["kind"], approval["needs_person"]) == ("command", True)
    assert "touch made" in approval["command"] and not (rig.workspace / "made").exists()
    client.approve(session, approval["id"])

    turn = client.wait(turn)
    assert (turn.status, turn.reply, turn.runner.name) == ("completed", "It is [redacted], done.", agent)
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (300, 30)
    types = [event.type for event in events_of(client, turn) if event.type.startswith(("tool.", "approval."))]
    assert [type for type in types if type != "tool.output"] == [
        *("tool.started", "tool.completed"),
        *("tool.started", "approval.requested", "approval.resolved", "tool.completed"),
    ]
    wrote, ran = (event.payload for event in events_of(client, turn, "tool.completed"))
    assert (wrote.kind, wrote.changes[0]["kind"], wrote.changes[0]["diff"]) == (
        "file_change",
        "add",
        "noted\n",
    )
    assert (ran.kind, ran.status) == ("command", "completed") and "[redacted]" in ran.output
    assert SECRET[3:9].encode() not in client.frames(session)
    assert [event.data["paths"] for event in events_of(client, turn, "files.changed")] == [
        ["made", "notes.txt"]
    ]

    client.undo(session)
    assert rig.git("status", "--short") == ""
    client.run(session, "what happened?")
    assert "made, notes.txt" in model.requests[-1].text, "it is told of the undo"


def test_a_command_that_fails_is_reported_as_failed(client, model, session, agent):
    model.script(asking(agent, "touch /tmp/tried; echo oops; exit 3"))
    turn = client.send(session, "fail at it")
    client.approve(session, until(client, turn, "approval.requested").data["id"])
    ran = until(client, turn, "tool.completed").payload
    assert ran.status == "failed" and "oops" in ran.output
    # Qwen Code has the code only in its output.
    assert ran.exit_code == 3 or agent == "qwen"
    assert client.wait(turn).status == "completed"


def test_a_denied_command_does_not_run(rig, client, model, session, agent):
    model.script(asking(agent, "touch denied"), when="try it")
    turn = client.send(session, "try it")
    client.deny(session, until(client, turn, "approval.requested").data["id"], reason="Not on Fridays")
    client.wait(turn)
    assert [event.data["status"] for event in events_of(client, turn, "tool.completed")] == ["declined"]
    assert not (rig.workspace / "denied").exists()
    client.run(session, "and now?")
    assert "Not on Fridays" in model.requests[-1].text


def test_a_turn_survives_the_server_with_an_approval_pending_and_in_mid_stream(
    rig, client, model, session, agent
):
    gate = Gate()
    model.script(asking(agent, "echo once >> count"), say("one, ", "two, ", gate, "three."))
    turn = client.send(session, "survive")
    approval = until(client, turn, "approval.requested").data["id"]
    rig.kill_server()
    client.approve(session, approval)
    until(client, turn, "message.delta")
    rig.kill_server()
    gate.open()

    turn = client.wait(turn)
    assert (turn.status, turn.reply, streamed(client, turn)) == ("completed", *["one, two, three."] * 2)
    assert (rig.workspace / "count").read_text() == "once\n"
    assert (len(model.requests), turn.usage.total_tokens) == (2, 220)
    assert not events_of(client, turn, "session.woke")


def test_a_steer_is_taken_in_or_queued_and_reaches_the_model_once(client, model, session):
    gate = Gate()
    model.script(say("going on. ", gate), say("turned."))
    turn = client.send(session, "wander")
    until(client, turn, "message.delta")
    steer = client.steer(session, "turn left")
    abilities = turn.runner.abilities
    if not abilities or abilities.takes_steers:
        gate.open()
        until(client, turn, "steer.applied")
        last = client.wait(turn)
    else:
        assert until(client, turn, "steer.dropped").data["queued"]
        gate.open()
        assert client.wait(turn).reply == "going on. "
        last = client.turn(session, steer.id, wait=60)
    assert (last.status, last.reply) == ("completed", "turned.")
    assert (len(model.requests), model.requests[-1].text.count("turn left")) == (2, 1)


def test_an_interrupted_turn_is_not_completed(client, model, session):
    model.script(stall("half of it. "))
    turn = client.send(session, "go slowly")
    until(client, turn, "message.delta")
    client.interrupt(session)
    turn = client.wait(turn)
    assert (turn.status, turn.reply, turn.partial) == ("interrupted", None, "half of it. ")
    assert client.run(session, "go on").reply == "ok"


def test_an_interrupt_ends_a_running_command(rig, client, model, session, agent):
    model.script(asking(agent, "touch /tmp/begun; tail -f README.md"))
    turn = client.send(session, "run for long")
    client.approve(session, until(client, turn, "approval.requested").data["id"])
    eventually(lambda: find_tails(rig))
    client.interrupt(session)
    assert client.wait(turn).status == "interrupted"
    eventually(lambda: not find_tails(rig))
    # Codex says nothing of a command that it ends in its first moments.
    if agent != "codex":
        assert [event.data["status"] for event in events_of(client, turn, "tool.completed")] == ["failed"]


def test_a_failure_is_not_a_reply(client, model, session):
    # Claude Code tries once more after a refusal.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "fallback", http_error(400, "no such model"))
        turn = client.run(session, "fail")
    assert (turn.status, turn.reply, turn.error.code) == ("failed", None, "provider_rejected")
    assert "no such model" in turn.error.detail


def test_an_answer_that_breaks_off_is_tried_again_or_fails(client, model, session, agent):
    model.script(cut("half of it. "))
    with pytest.MonkeyPatch.context() as patch:
        # The redactor holds back the last letter, with which a key could begin.
        patch.setattr(model, "fallback", say("The whole of the s"))
        turn = client.run(session, "go far")
    if agent in ("claude", "gemini"):
        assert (turn.status, turn.reply) == ("completed", "The whole of the s")
    else:
        assert (turn.status, turn.reply, turn.error.code) == ("failed", None, "provider_stream_failed")


def test_a_budget_stops_a_turn_and_the_next_has_its_own(client, model, session):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "fallback", shell("ls"))
        turn = client.run(session, "loop", token_budget=200, options={"allow": ["ls"]})
    assert (turn.status, turn.error.code) == ("timed_out", "token_budget_exceeded")
    model.script(say('{"answer": 42}'))
    assert client.run(session, "count", output_schema={"type": "object"}).output == {"answer": 42}


def test_a_session_wakes_forks_and_moves_with_its_conversation(rig, client, model, session, agent, tmp_path):
    model.script(say("The heron it is."))
    client.run(session, "pick a bird")
    client.sleep(session)

    def check_remembers(client, session):
        turn = client.run(session, "which bird?")
        assert (turn.status, streamed(client, turn)) == ("completed", "ok"), "no history is journaled again"
        assert "The heron it is." in model.requests[-1].text
        codes = [event.data["code"] for event in events_of(client, turn, "notice")]
        assert ("thread_replaced" in codes) == ("only this digest" in model.requests[-1].text)
        return "thread_replaced" not in codes

    assert check_remembers(client, session)
    assert client.frames(session).count(b"The heron it is.") <= (3 if agent == "codex" else 1)

    # Commands can write where another agent keeps its conversation.
    (planted := rig.data / "sessions" / session / "rollouts" / "conversation").mkdir(exist_ok=True)
    (planted / "link.jsonl").symlink_to(rig.home / ".gitconfig")
    os.mkfifo(planted / "fifo.jsonl")
    (planted / "notes.v1.md").write_text(f"It is {SECRET}")
    (planted / "notes.db").write_bytes(b"\0binary")
    fork = client.fork(session).id
    assert not list((rig.data / "sessions" / fork).rglob("link.jsonl"))
    assert check_remembers(client, fork)
    client.run(fork, "only in the fork")
    client.close_session(fork)
    client.run(session, "in the parent")
    assert "only in the fork" not in model.requests[-1].text

    client.create_handoff(session, file := tmp_path / "work.zip")
    with open_rig(tmp_path / "elsewhere", model, agent) as elsewhere:
        rig.git("clone", "-q", ".", str(clone := elsewhere.root / "moved"))
        moved = elsewhere.cli("handoff", "resume", str(file), "-C", str(clone), "-s", "moved")
        assert moved.returncode == 0, moved.stderr
        assert elsewhere.client.session("moved").agent == agent
        carried = {path.name: path.read_text() for path in elsewhere.data.rglob("conversation/notes.*")}
        assert carried == {"notes.v1.md": f"It is {'*' * len(SECRET)}"}
        # Qwen Code's files name the workspace's path, so it goes on from the digest.
        assert check_remembers(elsewhere.client, "moved") or agent == "qwen"


def test_a_task_is_tried_until_its_check_passes_with_nobody_asked(rig, client, model, agent):
    model.script(*works("echo wrong > answer"), *works("echo right > answer"))
    task = finish(client, "Answer", rig.workspace, check="grep -qx right answer", options={"agent": agent})
    assert (task.status, outcomes(task)) == ("passed", ["failed", "passed"])
    assert rig.git("show", f"{task.branch}:answer") == "right\n"


def test_the_journal_replays_as_its_events_and_is_valid_acp(client, session, agent):
    client.run(session, "once more")
    events = history(client, session)
    replayed = [json.loads(line) for line in client.replay(session).splitlines()]
    assert [(event["type"], event["data"]) for event in replayed] == [(e.type, e.data) for e in events]
    if agent != "codex":
        check_sent(read_frames(client, session, "sent"))
        said = "".join(event.text for event in events if event.type == "message.delta")
        assert join_message_chunks(read_frames(client, session, "received")) == said


def test_its_agent_is_fixed_and_what_is_codexs_alone_is_refused(rig, client, session, agent):
    with refused("invalid_request"):
        client.send(session, "switch", options={"agent": "other"})
    if agent != "codex":
        for ask in (client.review, client.compact):
            with refused("agent_unsupported"):
                ask(session)
        with refused("runner_unavailable"):
            client.send(session, "hello", runner="codex")
    client.stop_server()
    eventually(lambda: not processes_under(rig.root))
