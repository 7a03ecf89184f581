"""Webhooks on one machine. A `/pwd` turn has a turn's events, and needs no Codex."""

import base64
import json
import sqlite3
import ssl
import threading
from contextlib import closing

import pytest
import trustme
from jsonschema import Draft202012Validator
from server.tokens.clients import client_with
from shared_rig import model, shared_model, shared_rig  # noqa: F401
from standardwebhooks import Webhook, WebhookVerificationError
from support import eventually, history, http, refused, until
from webhooks.receiver import receiving

from turnkeeper.testing import Gate, Rig, say, shell
from turnkeeper.webhooks.dispatcher import choose_delay

pytestmark = pytest.mark.xdist_group("webhooks")


@pytest.fixture(scope="module")
def rig(shared_rig):  # noqa: F811
    return shared_rig


@pytest.fixture
def session(rig, client):
    return client.create_session(rig.workspace).id


def look_up(client, receiver):
    return next(each for each in client.webhooks().items if each.id == receiver.webhook.id)


def count_stored(rig):
    with closing(sqlite3.connect(rig.data / "turnkeeper.db")) as database:
        return database.execute("SELECT count(*) FROM webhook_messages").fetchone()[0]


def list_types(messages):
    return [message["type"] for message in messages]


def require_described(rig, messages):
    with http(rig) as api:
        document = api.get("/openapi.json").json()
    for message in messages:
        kind = "task" if message["type"].startswith("task.") else "session"
        schema = document["webhooks"][kind]["post"]["requestBody"]["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": document["components"]}).validate(message)


def test_a_turn_and_its_approval_arrive_signed_in_order_and_redacted(rig, client, model, session):  # noqa: F811
    client.run(session, "/pwd")
    assert count_stored(rig) == 0
    ops = client_with(rig, client.create_token("ops", "admin").token)
    options = {"metadata": {"ticket": "42"}, "secrets": {"KEY": "a-secret-value"}, "approvals": "ask"}
    own = ops.create_session(rig.workspace, "fix", **options)
    with receiving(client) as everything, receiving(client, "approval.*") as approvals:
        escalate = shell("true", sandbox_permissions="require_escalated", justification="Please")
        model.script(escalate, say("It is a-secret-value."))
        turn = ops.send("fix", "go")
        ops.deny("fix", approvals.wait_for("approval.requested")[0]["data"]["event"]["data"]["id"])
        messages = everything.wait_for("turn.ended")
        assert list_types(approvals.wait_for("approval.resolved")) == [
            "approval.requested",
            "approval.resolved",
        ]
        eventually(lambda: count_stored(rig) == 0)
    expected = [event for event in history(client, own.id) if event.type.startswith(("turn.", "approval."))]
    assert [(each["type"], each["data"]["event"]["seq"]) for each in messages] == [
        (e.type, e.seq) for e in expected
    ]
    data = messages[-1]["data"]
    assert data["session"] == {"id": own.id, "name": "fix", "owner": "ops", "metadata": {"ticket": "42"}}
    assert data["event"]["turn_id"] == turn.id
    assert "It is" in data["event"]["data"]["reply"] and "a-secret-value" not in json.dumps(messages)
    require_described(rig, messages)
    with pytest.raises(WebhookVerificationError):
        Webhook(approvals.webhook.secret).verify(
            everything.deliveries[0].body, everything.deliveries[0].headers
        )


def test_each_change_of_a_tasks_status_arrives_once(rig, client, model):  # noqa: F811
    with receiving(client, "task.*") as receiver:
        model.script(shell("touch done"), say("Done."))
        task = client.create_task("go", rig.workspace, check="test -e done", options={"metadata": {"a": "b"}})
        receiver.wait_for("task.ended")
        model.script(say("Thinking", gate := Gate(), "."))
        client.retry_task(task.id, "more")
        gate.wait_until_reached()
        client.cancel_task(task.id)
        messages = receiver.wait_for("task.ended", 2)
        gate.open()
    statuses = [message["data"]["task"]["status"] for message in messages]
    assert statuses == ["queued", "running", "passed", "queued", "running", "cancelled"]
    assert list_types(messages) == ["task.queued", "task.running", "task.ended"] * 2
    assert messages[2]["data"]["task"]["commit"] and messages[2]["data"]["metadata"] == {"a": "b"}
    require_described(rig, messages)


def test_a_dead_receiver_delays_no_other_and_gets_all_after_rm_gc_and_a_crash(rig, client, session):
    revived = threading.Event()
    with (
        receiving(client, "turn.ended", answer=lambda _: revived.wait() and 200) as hanging,
        receiving(client, "turn.ended", answer=lambda _: 200 if revived.is_set() else 307) as failing,
        receiving(client, "turn.ended") as healthy,
    ):
        turns = [client.run(session, "/pwd").id for _ in range(3)]
        healthy.wait_for("turn.ended", 3)
        eventually(lambda: hanging.deliveries and look_up(client, failing).failures)
        state = look_up(client, failing)
        assert (state.status, state.pending, state.error) == ("failing", 3, "The receiver answered 307.")
        client.remove_session(session)
        client.gc()
        rig.kill_server()
        hanging.deliveries.clear()
        revived.set()
        client.sessions()
        for receiver in (hanging, failing):
            messages = receiver.wait_for("turn.ended", 3)
            assert [message["data"]["event"]["turn_id"] for message in messages] == turns
        assert len({delivery.headers["webhook-id"] for delivery in failing.deliveries}) == 3
        eventually(lambda: count_stored(rig) == 0)
        assert (look_up(client, failing).status, look_up(client, failing).pending) == ("active", 0)


def test_a_message_that_is_too_large_is_cut_down_and_410_disables(rig, client, session):
    with (
        receiving(client, answer=lambda delivery: 413 if len(delivery.body) > 3500 else 200) as small,
        receiving(client, answer=lambda _: 410) as gone,
    ):
        client.run(session, "/ls " + "./" * 2000)
        messages = small.wait_for("turn.ended")
        assert [message["truncated"] for message in messages] == [True, False, False]
        require_described(rig, messages)
        eventually(lambda: look_up(client, gone).status == "disabled" and count_stored(rig) == 0)
        assert len(gone.deliveries) == 1


def test_old_messages_are_given_up_and_a_stop_still_sends_the_last(tmp_path, model):  # noqa: F811
    with Rig(tmp_path / "rig", model.url) as rig:
        rig.env["TURNKEEPER_WEBHOOK_DAYS"] = "1e-9"
        client = rig.client
        with receiving(client, "turn.ended", answer=lambda _: 500) as failing, receiving(client) as healthy:
            session = client.create_session(rig.workspace).id
            client.run(session, "/pwd")
            eventually(lambda: look_up(client, failing).dropped == 1 and count_stored(rig) == 0)
            model.script(say("Thinking", gate := Gate(), "."))
            until(client, client.send(session, "go"), "message.delta")
            client.stop_server()
            gate.open()
            assert healthy.list_taken()[-1]["data"]["event"]["data"]["status"] == "interrupted"


def test_a_receiver_with_an_untrusted_certificate_is_sent_nothing(client, session):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with receiving(client, tls=context) as receiver:
        client.run(session, "/pwd")
        assert "CERTIFICATE_VERIFY_FAILED" in eventually(lambda: look_up(client, receiver).error)
        assert receiver.deliveries == []


def test_the_delay_doubles_up_to_five_minutes_and_heeds_retry_after():
    for failures, longest in ((1, 1), (2, 2), (5, 16), (10, 300), (10**6, 300)):
        assert longest * 0.75 <= choose_delay(failures) <= longest
    assert (choose_delay(1, 30), choose_delay(1, 1e9)) == (30, 3600)


def test_only_an_admin_adds_one_and_its_secrets_stay_out_of_the_database(rig, client, session):
    member = client_with(rig, client.create_token("alice").token)
    with receiving(client, login="user:a-password@") as receiver:
        with refused("forbidden"):
            member.add_webhook(receiver.url)
        client.run(session, "/pwd")
        receiver.wait_for("turn.ended")
        assert base64.b64decode(receiver.deliveries[0].headers["authorization"][6:]) == b"user:a-password"
        stored = b"".join(
            path.read_bytes() for path in (*rig.data.glob("turnkeeper.db*"), rig.data / "server.log")
        )
        shown = stored + rig.cli("webhook", "ls").stdout.encode()
        assert b"user:***@" in shown
        assert b"a-password" not in shown and receiver.webhook.secret.encode() not in shown

        added = json.loads(rig.cli("webhook", "add", receiver.url, "--event", "task.ended", "--json").stdout)
        assert (added["events"], added["secret"][:6]) == (["task.ended"], "whsec_")
        assert [rig.cli("webhook", "rm", added["id"]).returncode for _ in range(2)] == [0, 2]
        for url in (
            "",
            "localhost",
            "ftp://127.0.0.1/",
            "http://",
            "http://127.0.0.1:99999",
            "http://[",
            "http://a\0",
        ):
            with refused("invalid_request"):
                client.add_webhook(url)
        for events in (["message.delta"], ["turn"], []):
            with refused("invalid_request"):
                client.add_webhook(receiver.url, events=events)
    assert client.webhooks().items == [] and not list(rig.data.glob("**/hook_*"))
