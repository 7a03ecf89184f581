"""Actions as tools of the real Codex."""

import json

from actions.service import SHOP, TOKEN, declare, ok, records, refusal
from support import eventually, history, outputs, until

from turnkeeper.client import Client
from turnkeeper.testing import Gate, call, code, say, shell

STOCK = {"item": "bolt", "count": 0}


def offered(model):
    return sorted(tool["name"] for tool in model.requests[-1].body["tools"] if "__" in tool.get("name", ""))


def told(model):
    return json.loads(model.requests[-1].tool_outputs[-1])


def test_a_change_waits_for_approval_and_a_read_or_a_waived_change_does_not(
    rig, client, model, service, session
):
    service.script(ok(7), ok(), ok(False, audit={"id": "a-1"}))
    model.script(call("shop__count", {}), call("shop__ring", {}), call("shop__stock", STOCK), say("done"))
    turn = client.send(session, "go", trace_id="trace-7")

    asked = until(client, turn, "approval.requested").data
    assert (asked["kind"], asked["summary"]) == ("action", 'Call shop.stock {"item":"bolt","count":0}')
    assert client.session(session).state == "waiting"
    assert [seen.path for seen in service.seen] == ["/count", "/bell"]
    rig.kill_server()
    client.approve(session, asked["id"])

    assert client.wait(turn).reply == "done"
    assert (told(model)["result"], told(model)["evidence"]) == (False, {"audit_id": "a-1"})
    assert {seen.headers["x-trace-id"] for seen in service.seen} == {"trace-7"}
    assert [(record["via"], record["outcome"], record["turn_id"]) for record in records(client, session)] == [
        ("codex", "succeeded", turn.id)
    ] * 3


def test_what_is_denied_invalid_or_refused_comes_back_to_the_model_as_such(client, model, service, session):
    service.script(refusal("E_JAMMED"))
    calls = call("shop__stock", STOCK), call("shop__stock", {"item": "bolt"}), call("shop__ring", {})
    model.script(*calls, say("none worked"))

    assert client.run(session, "go", options={"approvals": "deny"}).status == "completed"

    errors = [json.loads(output)["error"] for output in model.requests[-1].tool_outputs]
    assert [error["code"] for error in errors] == [
        "action_denied",
        "action_parameters_invalid",
        "action_refused",
    ]
    assert "E_JAMMED" in errors[2]["detail"]
    assert [seen.path for seen in service.seen] == ["/bell"]
    assert len(history(client, session, "approval.requested")) == 1


def test_code_mode_calls_actions_and_commands_see_neither_address_nor_credential(
    client, model, service, session
):
    service.script(ok(41), ok(41))
    script = "await Promise.all([tools.shop__count({}), tools.shop__count({})])"
    model.script(code(f'text({script}); text((await tools.exec_command({{cmd: "env"}})).output)'))

    assert client.run(session, "go", options={"model": "gpt-6.2-sol"}).status == "completed"

    output = model.requests[-1].tool_outputs[-1]
    assert output.count('result\\":41') == 2
    assert "TMPDIR=" in output
    assert "SHOP_" not in output
    assert TOKEN not in model.requests[-1].text
    assert service.url not in model.requests[-1].text


def test_commands_see_no_variable_of_an_action_that_was_not_granted_or_is_declared_later(rig, model):
    shell_of_caller = {"DEPOT_URL": "http://127.0.0.1:1", "DEPOT_PIN": "1234", "DEPOT_NAME": "north"}
    caller = Client(environ=rig.env | shell_of_caller)
    session = caller.create_session(rig.workspace).id
    look = "echo $DEPOT_URL,$DEPOT_PIN,$DEPOT_NAME"
    assert outputs(caller, model, session, look) == ["http://127.0.0.1:1,1234,north\n"]
    declared = declare(rig.data, SHOP.replace("SHOP_TOKEN", "DEPOT_PIN").replace("SHOP_", "DEPOT_"), "depot")
    assert outputs(caller, model, session, look) == [",,north\n"]
    declared.unlink()
    caller.close_session(session)


def test_the_tools_follow_the_grants_in_one_thread_and_into_a_fork(rig, client, model, service):
    session = client.create_session(rig.workspace).id
    client.run(session, "my colour is blue")
    thread = client.session(session).thread_id
    assert offered(model) == []

    client.run(session, "now", options={"actions": ["shop.count"]})
    assert (offered(model), client.session(session).thread_id) == (["shop__count"], thread)

    fork = client.fork(session).id
    client.run(fork, "in the fork")
    assert offered(model) == ["shop__count"]
    model.script(call("shop__ring", {}))
    client.run(fork, "ring", options={"actions": ["shop.ring"]})
    assert (offered(model), told(model)["outcome"]) == (["shop__ring"], "succeeded")
    assert "my colour is blue" in model.requests[-1].text
    for used in (session, fork):
        client.close_session(used)


def test_a_grant_that_is_taken_back_counts_even_after_an_approval(client, model, service, session):
    model.script(call("shop__stock", STOCK))
    turn = client.send(session, "go")
    asked = until(client, turn, "approval.requested").data

    client.update_session(session, actions=["shop.count"])
    client.approve(session, asked["id"])
    client.wait(turn)

    assert (told(model)["error"]["code"], service.seen) == ("action_not_granted", [])


def test_an_interrupt_ends_the_turn_at_once_and_codex_hears_the_late_outcome(client, model, service, session):
    gate = Gate()
    service.script(ok("rung at last", gate=gate))
    model.script(call("shop__ring", {}))
    turn = client.send(session, "go")
    gate.wait_until_reached()

    client.interrupt(session)
    assert client.wait(turn).status == "interrupted"
    gate.open()
    (record,) = eventually(lambda: records(client, session))
    assert (record["outcome"], record["turn_id"]) == ("succeeded", turn.id)

    model.script(call("shop__stock", STOCK))
    turn = client.send(session, "again")
    until(client, turn, "approval.requested")
    assert "rung at last" in model.requests[-1].text
    client.interrupt(session)
    client.wait(turn)
    assert eventually(lambda: records(client, session)[1:])[0]["error"]["code"] == "action_cancelled"
    assert (len(service.seen), client.session(session).pending_approvals) == (1, [])


def test_a_program_need_not_wait_for_codex_and_codex_hears_of_other_runners(client, model, service, session):
    gate = Gate()
    service.script(ok("by a program"), ok("by a message"))
    model.script(say(gate, "slow"), shell("true"))
    turn = client.send(session, "think")
    gate.wait_until_reached()

    assert client.call_action(session, "count").result == "by a program"
    routed = client.send(session, "count the items", if_busy="steer")
    assert routed.id != turn.id
    gate.open()
    assert client.wait(routed).runner.name == "action"
    client.run(session, "/cat README.md")
    client.run(session, "what happened?")

    for heard in ("by a program", "count the items", "by a message", "A scratch repository."):
        assert model.requests[-1].text.count(heard) == 1
