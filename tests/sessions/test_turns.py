import base64
import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor

from reused_server import own_server, reused_server
from support import both_logins, codex_processes, eventually, history, homes, refused, until

from turnkeeper.api.sessions import TextPart
from turnkeeper.client import image
from turnkeeper.testing import Gate, call, patch, say, shell, together

pytestmark = reused_server

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@both_logins
def test_a_turn_streams_and_ends_once_pointing_at_its_final_message(client, model, session):
    model.script(say("Hel", "lo ", "世界"))
    turn = client.run(session, "greet", trace_id="trace-1")

    assert (turn.status, turn.reply, turn.partial, turn.error) == ("completed", "Hello 世界", None, None)
    assert (turn.number, turn.trace_id, turn.runner.name) == (1, "trace-1", "codex")
    events = history(client, session)
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [event.data["text"] for event in events if event.type == "message.delta"] == ["Hel", "lo ", "世界"]
    (message,) = history(client, session, "message.completed")
    (ended,) = history(client, session, "turn.ended")
    digest = hashlib.sha256("Hello 世界".encode()).hexdigest()
    assert ended.data["final_message"] == {"item_id": message.data["item_id"], "sha256": digest}
    assert not history(client, session, "notice")


@both_logins
def test_a_sleeping_session_has_no_process_or_home_and_wakes_into_its_thread(rig, client, model, session):
    model.script(say("noted", input_tokens=7, output_tokens=3), say("blue", input_tokens=20, output_tokens=1))
    client.run(session, "my colour is blue")
    thread = client.session(session).thread_id

    assert client.sleep(session).state == "asleep"
    assert (homes(rig), codex_processes(rig)) == ([], [])
    second = client.run(session, "which colour?")

    assert "my colour is blue" in model.requests[-1].text
    assert (second.number, second.usage.total_tokens) == (2, 21)
    woken = client.session(session)
    assert (woken.thread_id, woken.usage.total_tokens, woken.state) == (thread, 31, "idle")


@both_logins
def test_queued_turns_run_one_at_a_time_in_order(client, model, session):
    gate = Gate()
    model.script(say(gate, "one"), say("two"), say("three"))
    turns = [client.send(session, f"prompt {number}") for number in (1, 2, 3)]
    gate.wait_until_reached()
    assert client.session(session).queued_turns == [turns[1].id, turns[2].id]
    with refused("session_busy") as busy:
        client.send(session, "now", if_busy="reject")
    assert turns[0].id in busy.value.problem.detail
    gate.open()

    assert [client.wait(turn).reply for turn in turns] == ["one", "two", "three"]
    assert [request.prompt for request in model.requests] == ["prompt 1", "prompt 2", "prompt 3"]
    first_page = client.turns(session, limit=2)
    rest = client.turns(session, cursor=first_page.next)
    assert [turn.number for turn in (*first_page.items, *rest.items)] == [3, 2, 1]


def test_an_idempotency_key_returns_the_first_turn_and_refuses_another_body(rig, client, model, session):
    first = client.run(session, "once", key="k")
    again = client.send(session, "once", key="k")
    assert (again.id, again.status, len(model.requests)) == (first.id, "completed", 1)
    with refused("idempotency_conflict"):
        client.send(session, "twice", key="k")
    made = [client.create_session(rig.workspace, "named", key="s").id for _ in range(2)]
    assert made[0] == made[1]


@both_logins
def test_commands_patches_and_plans_become_events(rig, client, model):
    rig.configure_codex(tools={"update_plan": {"enabled": True}})
    session = client.create_session(rig.workspace).id
    plan = [{"step": "look", "status": "pending"}]
    model.script(
        call("update_plan", {"plan": plan}), shell("echo out; exit 3"), patch("*** Add File: a.txt\n+hi")
    )
    client.run(session, "work")

    command, change = (event.data for event in history(client, session, "tool.completed"))
    assert (command["kind"], command["output"], command["exit_code"]) == ("command", "out\n", 3)
    assert change["changes"][0]["path"] == str(rig.workspace / "a.txt")
    assert (rig.workspace / "a.txt").read_text() == "hi\n"
    assert history(client, session, "plan.updated")[0].data["plan"] == plan
    assert "+hi" in history(client, session, "diff.updated")[0].data["diff"]


@both_logins
def test_output_is_validated_against_its_schema(client, model, session):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    model.script(say('{"n": 0}'), say('{"n": "x"}'), say("prose"))
    good, wrong, prose = (client.run(session, "count", output_schema=schema) for _ in range(3))

    assert good.output == {"n": 0}
    assert model.requests[0].body["text"]["format"]["schema"] == schema
    assert (wrong.status, wrong.reply, wrong.partial) == ("failed", None, '{"n": "x"}')
    assert wrong.error.code == prose.error.code == "output_invalid"
    assert "$.n" in wrong.error.detail


def test_a_pattern_that_takes_for_ever_fails_its_turn_and_blocks_nothing(client, model, session):
    schema = {"type": "string", "pattern": r"^(\w+\s?)*$"}
    model.script(
        say('"a few words"'), say('"Refactored the authentication middleware and every affected test."')
    )
    assert client.run(session, "go", output_schema=schema).output == "a few words"
    turn = client.send(session, "go", output_schema=schema)
    until(client, turn, "message.completed")
    assert client.turn(session, turn.id).status == "running"
    assert "simplify" in client.wait(turn).error.detail


def test_options_change_between_turns_and_never_reach_back_to_a_queued_one(rig, client, model, session):
    gate = Gate()
    model.script(say(gate, "first"), shell("touch denied"), say("second"), shell("touch allowed"))
    client.send(session, "first")
    client.send(
        session, "look", options={"permissions": "read-only", "effort": "low", "instructions": "Be terse."}
    )
    last = client.send(session, "write", options={"permissions": "workspace-write", "model": "other-model"})
    gate.open()
    client.wait(last)

    assert sorted(path.name for path in rig.workspace.glob("*ed")) == ["allowed"]
    assert model.requests[1].body["reasoning"]["effort"] == "low"
    assert "Be terse." in model.requests[1].text
    assert model.requests[-1].body["model"] == "other-model"
    assert [turn.runner.can_write for turn in client.turns(session).items] == [True, False, True]
    assert client.update_session(session, model=None).model is None
    client.run(session, "again")
    assert model.requests[-1].body["model"] == "gpt-5.5"


def test_a_conversation_goes_on_when_the_user_changes_provider(rig, client, model, session):
    client.run(session, "my colour is blue")
    rig.configure_codex(
        model_provider="other", model_providers={"other": {"name": "Other", "base_url": model.url}}
    )
    assert client.run(session, "which colour?").status == "completed"
    assert "my colour is blue" in model.requests[-1].text
    assert "authorization" not in model.requests[-1].headers


@both_logins
def test_an_image_reaches_the_model(client, model, session, tmp_path):
    (tmp_path / "dot.png").write_bytes(base64.b64decode(PNG))
    client.run(session, [TextPart(text="see"), image(tmp_path / "dot.png")])
    assert "data:image/png;base64," in model.requests[0].text


def test_a_prompt_at_codex_limit_arrives_whole(client, model, session):
    prompt = "é" * (1 << 20)
    assert client.run(session, prompt).status == "completed"
    assert model.requests[0].prompt == prompt


@own_server
def test_an_idle_session_falls_asleep_by_itself_and_one_that_expires_says_so(rig, client):
    rig.env["TURNKEEPER_SLEEP_AFTER"] = "0.2"
    session = client.create_session(rig.workspace).id
    client.run(session, "hi")
    eventually(lambda: client.session(session).state == "asleep")
    assert homes(rig) == []

    client.update_session(session, expires_after=0.2)
    eventually(lambda: client.session(session).expired)
    with refused("session_expired"):
        client.send(session, "too late")


@own_server
def test_the_cap_on_awake_sessions_sleeps_the_longest_idle_and_queues_the_rest(rig, client, model):
    rig.env["TURNKEEPER_MAX_AWAKE"] = "2"
    a, b, c, d = (client.create_session(rig.repository(name), name).id for name in "abcd")
    client.run(a, "hi")
    client.run(b, "hi")
    gates = Gate(), Gate()
    model.script(*(say(gate, "done") for gate in gates), when="slow")
    client.send(c, "slow")
    gates[0].wait_until_reached()
    assert [client.session(name).state for name in (a, b)] == ["asleep", "idle"]

    client.send(b, "slow")
    gates[1].wait_until_reached()
    waiting = client.send(d, "hi")
    until(client, waiting, "notice", code="waiting")
    assert (client.turn(d, waiting.id).status, len(codex_processes(rig))) == ("queued", 2)
    gates[0].open()
    assert client.wait(waiting).status == "completed"


@own_server
def test_a_spare_serves_one_session_and_only_its_own_environment(rig, client, model):
    rig.env["TURNKEEPER_SPARES"] = "1"
    first, second = (client.create_session(rig.workspace).id for _ in range(2))
    (spare,) = eventually(lambda: homes(rig))
    client.run(first, "hi")
    assert (spare / "codex" / "sessions").resolve().is_relative_to(rig.data / "sessions" / first)

    eventually(lambda: len(homes(rig)) == 2)
    rig.env["SCRIPTED_API_KEY"] = "a-rotated-provider-key"
    client.run(second, "hi")
    assert model.requests[-1].headers["authorization"] == "Bearer a-rotated-provider-key"


def test_closing_ends_everything_and_keeps_the_history_until_it_is_removed(rig, client, model, session):
    gate = Gate()
    model.script(say("half", gate))
    running, queued = client.send(session, "one"), client.send(session, "two")
    until(client, running, "message.delta")

    assert client.close_session(session).state == "closed"
    assert client.turn(session, running.id).partial == "half"
    assert client.turn(session, queued.id).error.code == "turn_cancelled"
    assert homes(rig) == []
    with refused("session_closed"):
        client.send(session, "three")
    client.remove_session("work")
    with refused("session_not_found"):
        client.session(session)
    assert not (rig.data / "sessions" / session).exists()
    assert not list(client.feed(follow=False))
    assert (rig.workspace / "README.md").exists()


def test_sessions_are_paged_and_filtered_by_metadata(rig, client):
    for number in range(5):
        client.create_session(
            rig.workspace, f"s{number}", metadata={"team": "ab"[number % 2], "n": str(number)}
        )
    page = client.sessions(metadata={"team": "a"}, limit=2)
    rest = client.sessions(metadata={"team": "a"}, cursor=page.next)
    assert [item.name for item in (*page.items, *rest.items)] == ["s4", "s2", "s0"]
    assert rest.next is None
    assert client.update_session("s0", metadata={"team": "b", "n": None}).metadata == {"team": "b"}
    assert [item.name for item in client.sessions(metadata={"team": "b"}).items] == ["s3", "s1", "s0"]


def test_changes_of_options_that_race_are_all_kept(client, session):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda key: client.update_session(session, metadata={key: "set"}), "abcdef"))
    assert sorted(client.session(session).metadata) == list("abcdef")


def test_a_turn_meets_a_broken_config_and_a_deleted_workspace(rig, client, model, session):
    gate, config = Gate(), rig.codex_home / "config.toml"
    model.script(together(say(gate, "now"), shell("true", sandbox_permissions="require_escalated")))
    running, queued = client.send(session, "one", key="k"), client.send(session, "two")
    gate.wait_until_reached()
    whole = config.read_text()
    config.write_text(whole + "[oops")
    gate.open()
    approval = until(client, running, "approval.requested").data["id"]
    config.write_text(whole)
    shutil.rmtree(rig.workspace)
    client.deny(session, approval)

    assert client.wait(running).status == "completed"
    assert client.wait(queued).error.code == "workspace_invalid"
    assert client.send(session, "one", key="k").id == running.id
