"""A program's calls and routed messages, through a real server, and across its death."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import zstandard
from actions.service import SHOP, TOKEN, Service, declare, hang_up, ok, records, refusal
from server.tokens.clients import client_with
from support import eventually, homes, http, refused, until

from turnkeeper.client import Client
from turnkeeper.testing import Gate, call, say


def test_both_direct_ways_leave_the_same_record_and_need_no_codex(rig, client, model, service, session):
    earlier_homes = set(homes(rig))
    service.script(*[ok(False, warning={"audit": "not durable"})] * 2)

    direct = client.call_action(session, "stock", {"item": "bolt", "count": 0})
    turn = client.run(session, "Stock 0 of bolt.", trace_id="trace-9")

    assert (direct.action, direct.result, direct.warning) == ("shop.stock", False, {"audit": "not durable"})
    first, second = records(client, session)
    assert {name for name in first if first[name] != second[name]} == {"id", "via", "turn_id", "trace_id"}
    assert [seen.headers["idempotency-key"] for seen in service.seen] == [first["id"], second["id"]]
    assert service.seen[1].headers["x-trace-id"] == "trace-9"
    assert (turn.status, turn.output) == ("completed", [second])
    assert "result: false" in turn.reply
    assert "not durable" in turn.reply
    runner = turn.runner
    assert (runner.name, runner.keeps_thread, runner.can_write) == ("action", False, True)
    assert (set(homes(rig)) - earlier_homes, model.requests) == (set(), [])


@pytest.mark.parametrize(
    ("step", "code", "status"),
    [
        (refusal("E_JAMMED"), "action_refused", 422),
        (refusal("E_BUSY", 503), "action_unavailable", 503),
        (hang_up, "action_outcome_unknown", 504),
    ],
)
def test_only_a_success_completes_a_turn_or_lets_its_next_command_run(
    rig, client, model, service, session, step, code, status
):
    service.script(ok(1), step, step)

    turn = client.run(session, "count the items, then ring the bell, then count the items")
    with http(rig) as api:
        answered = api.post(f"/v1/sessions/{session}/actions/shop.ring")

    assert (turn.status, turn.reply, turn.error.code, turn.error.exit_code) == ("failed", None, code, 1)
    assert turn.partial == "shop.count: succeeded\n  result: 1"
    assert (answered.status_code, answered.json()["code"]) == (status, code)
    assert answered.json()["context"]["call"]["route"] == "/bell"
    assert ([seen.path for seen in service.seen], model.requests) == (["/count", "/bell", "/bell"], [])


def test_what_is_unclear_forbidden_or_not_granted_is_journaled_and_never_sent(
    rig, client, model, service, session
):
    assert "count is an integer" in client.run(session, "raise the stock of bolts").error.detail
    assert client.run(session, "hello", runner="action").error.code == "action_unclear"
    assert client.run(session, "use RAW  SQL", runner="codex").error.code == "security_blocked"
    with refused("security_blocked"):
        client.steer(session, "use raw sql")
    client.update_session(session, actions=["shop.count"])
    with refused("action_not_granted"):
        client.call_action(session, "shop.ring")
    with refused("action_not_found"):
        client.create_session(rig.workspace, actions=["shops"])

    assert [(record["action"], record["outcome"]) for record in records(client, session)] == [
        ("shop.ring", "rejected")
    ]
    assert [action.name for action in client.actions(session).items] == ["shop.count"]
    assert (service.seen, model.requests) == ([], [])


def test_the_callers_shell_configures_an_action_and_its_credential_is_never_stored(rig, client, service):
    path = declare(rig.data, SHOP.replace("SHOP_", "DEPOT_"), "depot")
    session = client.create_session(rig.workspace, actions=["depot"]).id
    error = client.run(session, "ring the bell").error
    assert (error.code, error.status, error.exit_code) == ("action_not_configured", 424, 2)
    assert error.detail == "Not set: DEPOT_URL, DEPOT_TOKEN."

    secret = "depot-credential-77aa01"
    with Service() as depot:
        depot.script(ok(f"you sent {secret}"))
        configured = Client(environ=rig.env | {"DEPOT_URL": depot.url, "DEPOT_TOKEN": secret})
        assert "you sent [redacted]" in configured.run(session, "ring the bell").reply
        with refused("action_parameters_invalid"):
            client.call_action(session, "stock", {"item": secret, "count": 1})
    assert [seen.headers["authorization"] for seen in depot.seen] == [f"Bearer {secret}"]

    # The server has these from the shell that started it, which does not speak for a later one.
    unset = Client(environ={name: value for name, value in rig.env.items() if name != "SHOP_URL"})
    forgetful = unset.create_session(rig.workspace, actions=["shop"]).id
    assert unset.run(forgetful, "ring the bell").error.detail == "Not set: SHOP_URL."

    stored = everything_stored(rig)
    assert b"you sent" in stored
    assert not [text for text in (secret, TOKEN, depot.url, service.url) if text.encode() in stored]
    path.write_text("broken")
    with refused("actions_invalid"):
        client.send(session, "anything, since its forbidden patterns are unknown")
    path.unlink()


def test_a_members_session_calls_only_what_its_token_lists_at_that_moment(rig, client, service):
    token = client.create_token("alice", repositories=[str(rig.workspace)], actions=["shop"]).token
    alice = client_with(rig, token)
    session = alice.create_session(repository=str(rig.workspace), actions=["shop"]).id
    assert alice.call_action(session, "ring").outcome == "succeeded"

    client.update_token("alice", actions=["shop.count"])
    assert [action.name for action in alice.actions().items] == ["shop.count"]
    turn = alice.run(session, "count the items, then ring the bell")
    assert turn.error.code == "action_not_granted"
    client.revoke_token("alice")
    with refused("action_not_granted"):
        client.call_action(session, "count")
    assert [seen.path for seen in service.seen] == ["/bell", "/count"]


def everything_stored(rig):
    (file,) = rig.data.glob("*.db")
    with closing(sqlite3.connect(file)) as database:
        packed = [blob for row in database.execute("select records, events from batches") for blob in row]
    plain = (path.read_bytes() for path in (*rig.data.glob("*.db*"), rig.data / "server.log"))
    return b"".join([*map(zstandard.decompress, filter(None, packed)), *plain])


def test_a_repeated_key_gives_the_first_outcome_and_sends_nothing(client, service, session):
    service.script(ok("first"), hang_up)
    assert {client.call_action(session, "ring", key="a").result for _ in range(2)} == {"first"}
    for _ in range(2):
        with refused("action_outcome_unknown"):
            client.call_action(session, "ring", key="b")
    with refused("idempotency_conflict"):
        client.call_action(session, "count", key="a")
    assert len(service.seen) == 2


def test_an_interrupt_stops_a_routed_turn_between_its_commands(client, service, session):
    gate = Gate()
    service.script(ok("late", gate=gate))
    turn = client.send(session, "ring the bell, then ring the bell")
    gate.wait_until_reached()

    client.interrupt(session)
    ended = client.wait(turn)
    gate.open()

    (record,) = eventually(lambda: records(client, session))
    assert (ended.status, ended.error.context) == ("interrupted", {"call_id": record["id"]})
    assert (record["result"], len(service.seen)) == ("late", 1)


def test_the_command_line_lists_and_calls(rig, service, session):
    listed = rig.cli("action", "ls")
    called = rig.cli("action", "call", session, "stock", "item=007", "--parameters", '{"count": 0}', "--json")
    invalid = rig.cli("action", "call", session, "stock", "item=bolt", "count=many")

    assert "shop.stock  item count [note] [reason]  PUT /items/{item}  changes" in listed.stdout
    assert json.loads(called.stdout)["parameters"] == {"item": "007", "count": 0}
    assert (called.returncode, invalid.returncode) == (0, 2)
    assert "`count` must be an integer" in invalid.stderr


def test_after_a_crash_a_change_is_unknown_by_every_way_in_and_a_read_is_made_again(
    rig, client, model, service
):
    by_tool, by_program, by_message, reading = sessions = [
        client.create_session(rig.workspace, actions=["shop"]).id for _ in range(4)
    ]
    gates = [Gate() for _ in sessions]
    service.script(*(ok(gate=gate) for gate in gates), ok("read again"))
    model.script(call("shop__stock", {"item": "bolt", "count": 1}), say("I cannot tell"))

    tool_turn = client.send(by_tool, "go")
    client.approve(by_tool, until(client, tool_turn, "approval.requested").data["id"])
    gates[0].wait_until_reached()
    with ThreadPoolExecutor() as pool:
        program = pool.submit(rig.client.call_action, by_program, "ring")
        gates[1].wait_until_reached()
        routed = client.send(by_message, "ring the bell, then count the items")
        gates[2].wait_until_reached()
        read = client.send(reading, "count the items")
        gates[3].wait_until_reached()
        rig.kill_server()
        for gate in gates:
            gate.open()
        with refused("action_outcome_unknown"):
            program.result()

    assert client.wait(routed).error.code == "action_outcome_unknown"
    assert client.wait(tool_turn).reply == "I cannot tell"
    assert json.loads(model.requests[-1].tool_outputs[-1])["outcome"] == "unknown"
    assert "read again" in client.wait(read).reply
    assert [seen.path for seen in service.seen] == ["/items/bolt", "/bell", "/bell", "/count", "/count"]
    outcomes = [[record["outcome"] for record in records(client, session)] for session in sessions]
    assert outcomes == [["unknown"], ["unknown"], ["unknown"], ["succeeded"]]
    client.close_session(by_tool)


def test_a_restart_waits_for_an_answer_and_the_next_server_goes_on_from_it(rig, client, service, session):
    gate = Gate()
    service.script(ok("rung", gate=gate), ok("counted"))
    turn = client.send(session, "ring the bell, then count the items")
    gate.wait_until_reached()

    with http(rig) as api:
        api.post("/v1/server/restart").raise_for_status()
    eventually(lambda: "exiting: restart" in (rig.data / "server.log").read_text())
    gate.open()

    assert [record["result"] for record in client.wait(turn).output] == ["rung", "counted"]
    assert len(service.seen) == 2
