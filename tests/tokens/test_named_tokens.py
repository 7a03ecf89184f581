import json

import httpx2
import pytest
from support import http, refused
from tokens.clients import client_with

from turnkeeper.testing import say, shell


@pytest.fixture
def rig(rig):
    rig.env["TURNKEEPER_HEARTBEAT"] = "0.2"
    return rig


def test_a_token_is_shown_once_stored_hashed_and_ends_with_its_streams_when_revoked(rig, client, session):
    secret = rig.cli("token", "create", "ops", "--admin", "--max-sessions", "5").stdout.strip()
    ops = client_with(rig, secret)
    stream = ops.events(session)
    client.run(session, "hello")
    assert next(stream).type == "turn.queued"
    assert "0 of 5" in rig.cli("token", "list").stdout
    assert not [path for path in rig.data.glob("*.*") if secret.encode() in path.read_bytes()]
    with refused("token_exists"):
        client.create_token("ops")
    mine = ops.create_session(rig.workspace, "mine")

    assert json.loads(rig.cli("token", "revoke", "ops", "--json").stdout)["revoked_at"]
    with refused("unauthorized"):
        list(stream)
    with refused("unauthorized"):
        ops.sessions()
    successor = client_with(rig, client.create_token("ops").token)
    assert [found.id for found in successor.sessions().items] == [mine.id]
    assert rig.cli("token", "revoke", "nobody").returncode == 2


def test_limits_count_open_sessions_and_model_tokens_even_of_removed_sessions(rig, client, model):
    ops = client_with(rig, client.create_token("ops", "admin", max_sessions=1, max_model_tokens=300).token)
    ops.create_session(rig.workspace, "first")
    for one_more in (lambda: ops.create_session(rig.workspace), lambda: ops.fork("first")):
        with refused("quota_exceeded"):
            one_more()
    model.script(say("fine", input_tokens=90, output_tokens=10))
    assert ops.run("first", "go").status == "completed"
    ops.remove_session("first")

    ops.create_session(rig.workspace, "second")
    model.fallback = shell("true")
    endless = ops.run("second", "never stop")
    assert (endless.status, endless.error.code) == ("timed_out", "quota_exceeded")
    assert client.tokens().items[0].model_tokens == 100 + endless.usage.total_tokens
    with refused("quota_exceeded"):
        ops.send("second", "more")
    model.fallback = say("again")
    assert client.update_token("ops", max_model_tokens=None).max_sessions == 1
    assert ops.run("second", "more").reply == "again"


def test_a_member_reaches_no_route_of_another_owners_session_and_none_of_the_servers(rig, client, session):
    client.run(session, "private")
    secret = client.create_token("alice").token
    client.create_token("bob")
    alice = client_with(rig, secret)
    assert (alice.sessions().items, list(alice.feed(follow=False))) == ([], [])
    assert [token.name for token in alice.tokens().items] == ["alice"]

    answered = set()
    with http(rig) as admin, httpx2.Client(base_url=admin.base_url, trust_env=False) as member:
        member.headers["Authorization"] = f"Bearer {secret}"
        for path, methods in admin.get("/openapi.json").json()["paths"].items():
            for method in methods if "{session}" in path else ():
                answer = member.request(method, path.replace("{session}", session))
                answered.add(answer.json()["code"])
        for method, path in (("POST", "/v1/tokens"), ("POST", "/v1/server/stop"), ("GET", "/metrics")):
            assert member.request(method, path).status_code == 403
    assert answered - {"forbidden"} == {"session_not_found"}
    with refused("forbidden"):
        alice.create_session(rig.workspace)


def test_each_owner_has_its_own_session_names_and_idempotency_keys(rig, client):
    owners = [client_with(rig, client.create_token(name, "admin").token) for name in ("ann", "ben")]
    made = [owner.create_session(rig.workspace, "fix", key="same").id for owner in owners]

    assert [owner.session("fix").id for owner in owners] == made
    assert made[0] != made[1]
    with refused("invalid_request") as ambiguous:
        client.session("fix")
    assert made[1] in ambiguous.value.problem.detail
