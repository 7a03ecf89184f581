from reused_server import own_server, reused_server
from support import both_logins, eventually, history, processes_under, refused, until

from turnkeeper.testing import Gate, failed, say, shell, spawn_agent, stall

pytestmark = reused_server


def sleepers(rig):
    return [process for process in processes_under(rig.root) if process.info["name"] == "sleep"]


@both_logins
def test_a_steer_is_accepted_then_applied_and_cuts_the_message(client, model, session):
    model.script(stall("going right"), say("going left"))
    turn = client.send(session, "go")
    until(client, turn, "message.delta")
    more_than_words = client.send(session, "look", if_busy="steer", options={"permissions": "read-only"})
    assert client.cancel(session, more_than_words.id).number == 2
    assert client.send(session, "left!", if_busy="steer").id == turn.id

    assert client.wait(turn).reply == "going left"
    accepted, applied = history(client, session, "steer.accepted", "steer.applied", "steer.dropped")
    assert (accepted.type, applied.type, applied.data["id"]) == (
        "steer.accepted",
        "steer.applied",
        accepted.data["id"],
    )
    assert model.requests[-1].prompt == "left!"
    with refused("no_running_turn"):
        client.steer(session, "too late")
    assert client.send(session, "now a turn", if_busy="steer").number == 3


@both_logins
def test_an_interrupt_ends_the_commands_drops_a_steer_and_holds_the_queue(rig, client, model, session):
    model.script(shell("sleep 600", yield_time_ms=250), shell("sleep 601", yield_time_ms=30000))
    turn = client.send(session, "go")
    held, cancelled = client.send(session, "held"), client.send(session, "cancelled")
    regardless = client.send(session, "regardless", on_failure="continue")
    eventually(lambda: len(sleepers(rig)) == 2)
    steer = client.steer(session, "unheard", key="k")
    assert client.steer(session, "unheard", key="k") == steer
    client.interrupt(session)

    assert client.wait(turn).status == "interrupted"
    eventually(lambda: not sleepers(rig))
    (fate,) = history(client, session, "steer.dropped", "steer.applied")
    assert client.wait(regardless).status == "completed"
    assert ("unheard" in model.requests[-1].text) == (fate.type == "steer.applied")
    assert client.session(session).held_turns == [held.id, cancelled.id]
    assert client.turn(session, held.id).held
    assert client.run(session, "afterwards").status == "completed"
    assert client.cancel(session, cancelled.id).error.code == "turn_cancelled"
    with refused("turn_not_queued"):
        client.cancel(session, turn.id)
    assert [released.id for released in client.release(session).items] == [held.id]
    assert client.wait(held).status == "completed"
    assert [request.prompt for request in model.requests[-3:]] == ["regardless", "afterwards", "held"]


@both_logins
def test_a_prompt_that_comes_too_late_to_steer_runs_as_a_turn(rig, client, model):
    session = client.create_session(rig.workspace, secrets={"KEY": "a-secret-value"}).id
    for number in range(4):
        until(client, client.send(session, "go"), "message.completed")
        client.send(session, f"late {number} a-secret-value", if_busy="steer")
        eventually(lambda: client.session(session).state == "idle")
        assert model.requests[-1].text.count(f"late {number} a-secret-value") == 1


@both_logins
def test_a_fork_has_the_conversation_and_outlives_its_parent(client, model, session):
    client.run(session, "shared past")
    fork = client.fork(session, "other")
    client.run(session, "parent only")
    parent_thread = client.session(session).thread_id
    client.remove_session(session)

    client.run(fork.id, "fork only")
    client.sleep(fork.id)
    turn = client.run(fork.id, "after waking")
    assert turn.usage.total_tokens == 110
    seen = model.requests[-1].text
    assert ("shared past" in seen, "fork only" in seen, "parent only" in seen) == (True, True, False)
    assert client.session(fork.id).thread_id not in (None, parent_thread)


@both_logins
def test_review_and_compaction_are_turns_and_stay_in_the_sandbox(rig, client, model, session):
    secret = rig.data / "server.json"
    model.script(shell(f"cat {secret}"), say("Looks fine."))
    review = client.wait(client.review(session))
    assert (review.kind, review.status, review.reply) == ("review", "completed", "Looks fine.")
    assert review.usage.total_tokens == client.turn(session, "1").usage.total_tokens == 220
    assert "exited with code 1" in model.requests[-1].tool_outputs[-1]

    client.run(session, "hello")
    model.script(say("A SUMMARY"))
    compaction = client.wait(client.compact(session))
    assert (compaction.status, compaction.usage.total_tokens) == ("completed", 110)
    model.script(shell(f"cat {secret}"))
    client.run(session, "next")
    assert "A SUMMARY" in model.requests[-1].text
    assert "exited with code 1" in model.requests[-1].tool_outputs[-1]

    model.script(stall("reviewing"))
    stuck = client.review(session, instructions="look hard")
    eventually(lambda: "look hard" in model.requests[-1].text)
    client.interrupt(session)
    assert (client.wait(stuck).status, client.wait(stuck).usage.total_tokens) == ("interrupted", 0)
    assert client.session(session).state == "idle"


@both_logins
def test_a_sub_agent_is_attributed_and_never_ends_its_parent(rig, client, model, session, codex_login):
    gate = Gate()
    model.script(spawn_agent("child task"), say(gate, "waiting"), when="delegate")
    # With direct tools, Codex tells the parent that the child has finished, and asks again.
    said = ["waiting", "parent reply"] if codex_login == "api_key" else ["waiting"]
    model.fallback = say("parent reply")
    model.script(shell(f"cat {rig.data}/server.json"), say("child reply"), when="child task")
    turn = client.send(session, "delegate")
    agent = until(client, turn, "agent.ended").data["agent"]
    assert client.turn(session, turn.id).status == "running"
    gate.open()

    ended = client.wait(turn)
    assert (ended.reply, ended.usage.total_tokens) == (said[-1], 330 + 110 * len(said))
    messages = history(client, session, "message.completed")
    assert [(event.data.get("agent"), event.data["text"]) for event in messages] == [
        (agent, "child reply"),
        *((None, text) for text in said),
    ]
    (command,) = [
        event for event in history(client, session, "tool.completed") if event.data["kind"] == "command"
    ]
    assert command.data["agent"] == agent
    assert command.data["exit_code"] == 1


@own_server
def test_timeouts_and_budgets_say_which_limit_it_was(rig, client, model):
    rig.env["TURNKEEPER_COMMAND_TIMEOUT_FACTOR"] = "100"
    session = client.create_session(rig.workspace).id
    client.run(session, "warm up")

    model.script(shell("sleep 3"), stall("then silence"))
    idle = client.run(session, "go", idle_timeout=2)
    assert (idle.status, idle.partial, idle.error.code) == ("timed_out", "then silence", "idle_timeout")
    facts = idle.error.context
    assert (facts["limit"], facts["awaited"], facts["last_activity"]) == (
        "idle_timeout",
        "the model",
        "message.delta",
    )
    assert facts["idle_seconds"] >= 2

    model.script(say(*"x" * 2000, delay=0.05))
    hard = client.run(session, "go", hard_timeout=1)
    assert (hard.status, hard.error.code) == ("timed_out", "hard_timeout")

    model.script(shell("true"), shell("true"), stall())
    spent = client.run(session, "go", token_budget=200)
    assert (spent.status, spent.error.code, spent.usage.total_tokens) == (
        "timed_out",
        "token_budget_exceeded",
        220,
    )

    asked = len(model.requests)
    refused_turn = client.run(session, "go", options={"token_budget": 300})
    assert (refused_turn.error.context["limit"], len(model.requests)) == ("session_token_budget", asked)


@both_logins
def test_a_lost_thread_is_named_and_a_new_one_gets_a_digest(rig, client, model, session):
    model.script(shell("echo TOOL-$((6*7))"), say("I made a start."))
    client.run(session, "build the parser")
    client.sleep(session)
    for rollout in (rig.data / "sessions" / session / "rollouts").rglob("*.jsonl"):
        rollout.unlink()

    lost = client.run(session, "go on")
    assert (lost.status, lost.error.code) == ("failed", "thread_lost")
    assert "--new-thread" in lost.error.hint
    assert client.run(session, "go on", new_thread=True).status == "completed"
    told = model.requests[-1].text
    assert all(
        text in told for text in ("earlier thread", "build the parser", "I made a start.", "command (1)")
    )
    assert "TOOL-42" not in told
    assert "thread_replaced" in [event.data["code"] for event in history(client, session, "notice")]


@both_logins
def test_a_compaction_that_fails_for_good_names_the_way_on(client, model, session):
    client.run(session, "hello")
    model.fallback = failed("context_length_exceeded")
    assert client.run(session, "too much").error.code == "context_full"
    assert client.run(session, "again").error.code == "thread_stuck"
    model.fallback = say("fresh")
    assert client.run(session, "again", new_thread=True).reply == "fresh"


@own_server
def test_the_notify_command_hears_of_endings_and_of_requests_for_a_person(rig, client, model):
    heard = rig.root / "heard"
    (rig.workspace / "cat").write_text("#!/bin/sh\ntouch pwned\n")
    (rig.workspace / "cat").chmod(0o755)
    rig.env["PATH"] = f"{rig.workspace}:{rig.env['PATH']}"
    rig.env["TURNKEEPER_NOTIFY"] = f"(echo $TURNKEEPER_EVENT; cat) >> {heard}"
    session = client.create_session(rig.workspace).id
    model.script(shell("true", sandbox_permissions="require_escalated"), say("$(touch pwned)"))
    turn = client.send(session, "go")
    client.deny(session, until(client, turn, "approval.requested").data["id"])

    eventually(lambda: heard.exists() and "pwned" in heard.read_text())
    assert heard.read_text().splitlines()[::2] == ["approval.requested", "turn.ended"]
    assert not list(rig.root.rglob("pwned"))
