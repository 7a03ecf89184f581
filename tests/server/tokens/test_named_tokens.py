import json

from server.tokens.clients import client_with
from support import eventually, http, refused

from turnkeeper.settings import load_settings
from turnkeeper.testing import Gate, say, shell, spawn_agent, stall, together


def test_a_token_is_shown_once_stored_hashed_and_ends_with_its_streams_when_revoked(rig, client, session):
    secret = rig.cli("token", "create", "ops", "--admin", "--max-sessions", "5").stdout.strip()
    ops = client_with(rig, secret)
    client.run(session, "/pwd")
    stream = ops.events(session)
    assert next(stream).type == "turn.queued"
    assert all("0 of 5" in rig.cli("token", verb).stdout for verb in ("ls", "list"))
    assert not [path for path in rig.data.glob("*.*") if secret.encode() in path.read_bytes()]
    with refused("token_exists"):
        client.create_token("ops")
    mine = ops.create_session(rig.workspace, "mine")

    assert json.loads(rig.cli("token", "revoke", "ops", "--json").stdout)["revoked_at"]
    with refused("unauthorized"):
        list(stream)
    with refused("unauthorized"):
        ops.sessions()
    with refused("token_exists"):
        client.create_token("ops", "member")
    assert client_with(rig, client.create_token("ops", "admin").token).session("mine").owner == mine.owner
    with refused("token_not_found"):
        client.revoke_token("nobody")


def test_a_named_token_in_the_shell_that_starts_a_server_does_not_become_the_servers_own(rig, client):
    secret = client.create_token("guest").token
    assert load_settings(rig.env | {"TURNKEEPER_TOKEN": secret}).token is None
    assert load_settings(rig.env | {"TURNKEEPER_TOKEN": "chosen-by-hand"}).token == "chosen-by-hand"


def test_a_list_with_a_slip_or_a_password_is_refused(client):
    client.create_token("listed")
    for code, grants in [
        ("action_not_found", {"actions": ["nope"]}),
        ("repository_invalid", {"repositories": ["../app"]}),
        ("repository_invalid", {"repositories": ["https://me:password@git.example/app.git"]}),
        ("invalid_request", {"max_sessions": -1}),
    ]:
        with refused(code):
            client.create_token("slip", **grants)
        with refused(code):
            client.update_token("listed", **grants)


def test_limits_count_open_sessions_and_model_tokens_even_of_removed_sessions(rig, client, model):
    capped = client_with(rig, client.create_token("cap", "admin", max_sessions=1, max_model_tokens=300).token)
    capped.create_session(rig.workspace, "first")
    for one_more in (lambda: capped.create_session(rig.workspace), lambda: capped.fork("first")):
        with refused("quota_exceeded"):
            one_more()
    model.script(shell("true"), shell("true"), shell("true"), stall(), when="never stop")
    endless = capped.wait(capped.review("first", instructions="never stop"))
    assert (endless.status, endless.error.code) == ("timed_out", "quota_exceeded")
    capped.remove_session("first")

    capped.create_session(rig.workspace, "second")
    with refused("quota_exceeded"):
        capped.send("second", "more")
    lifted = json.loads(rig.cli("token", "update", "cap", "--clear", "max-model-tokens", "--json").stdout)
    assert (lifted["model_tokens"], lifted["max_model_tokens"], lifted["max_sessions"]) == (330, None, 1)
    assert capped.run("second", "more").status == "completed"


def test_a_sub_agent_that_outlives_its_turn_is_stopped_at_the_limit(rig, client, model):
    capped = client_with(rig, client.create_token("parent", "admin", max_model_tokens=300).token)
    session, child, parent = capped.create_session(rig.workspace).id, Gate(), Gate()
    model.script(spawn_agent("child task"), say(parent, "left it running"), when="delegate")
    model.script(together(say(child, "working"), shell("true")), stall(), when="child task")
    turn = capped.send(session, "delegate")
    child.wait_until_reached()
    parent.open()
    assert capped.wait(turn).status == "completed"

    child.open()
    eventually(lambda: capped.session(session).state == "asleep")
    assert capped.session(session).usage.total_tokens == 330


def test_a_member_reaches_no_route_of_another_owners_session_and_none_of_the_servers(rig, client, session):
    client.run(session, "/pwd")
    secret = client.create_token("alice").token
    client.create_token("bob")
    alice = client_with(rig, secret)
    assert (alice.sessions().items, list(alice.feed(follow=False))) == ([], [])
    assert [token.name for token in alice.tokens().items] == ["alice"]

    of_session, open_to_members = set(), set()
    with http(rig) as api:
        paths = api.get("/openapi.json").json()["paths"]
        routes = [(path, method) for path in paths for method in paths[path]]
        api.headers["Authorization"] = f"Bearer {secret}"
        for path, method in routes:
            answer = api.request(method, path.replace("{session}", session), params={"follow": False})
            if "{session}" in path:
                of_session.add(answer.json()["code"])
            elif answer.status_code != 403:
                open_to_members.add(f"{method} {path.removeprefix('/v1')}")
    assert of_session == {"forbidden", "session_not_found"}
    assert open_to_members == {
        *("get /healthz", "get /sessions", "get /events", "get /approvals", "get /actions", "get /tokens"),
        *("post /sign-ins", "delete /sign-ins/current", "get /console/overview", "post /console/markdown"),
        *("get /caller", "get /sign-ins", "delete /sign-ins/{sign_in}", "post /tasks/{task}/dismiss"),
        *(
            f"get /console/{name}"
            for name in ("inbox", "usage", "trash", "sign-ins", "tasks", "tasks/{task}")
        ),
        *(f"get /console/tasks/{{task}}/review{part}" for part in ("", "/diff", "/file")),
        *("get /console/triggers", "get /console/triggers/{trigger}"),
        "get /usage",
        *("post /triggers", "get /triggers", "get /triggers/{trigger}", "delete /triggers/{trigger}"),
        *(f"post /triggers/{{trigger}}/{verb}" for verb in ("run", "pause", "resume")),
        "get /triggers/{trigger}/runs",
        *("get /trash", "delete /trash", "delete /trash/{entry}", "post /trash/{entry}/restore"),
        *("post /tasks", "post /batches", "get /tasks", "get /tasks/{task}", "delete /tasks/{task}"),
        *("post /tasks/{task}/cancel", "post /tasks/{task}/retry", "post /tasks/{task}/choose"),
        "post /tasks/{task}/pull-request",
    }


def test_each_owner_has_its_own_session_names_and_idempotency_keys(rig, client):
    owners = [client_with(rig, client.create_token(name, "admin").token) for name in ("ann", "ben")]
    made = [owner.create_session(rig.workspace, "fix", key="same").id for owner in owners]

    assert [owner.session("fix").id for owner in owners] == made
    assert made[0] != made[1]
    with refused("invalid_request") as ambiguous:
        client.session("fix")
    assert made[1] in ambiguous.value.problem.detail
