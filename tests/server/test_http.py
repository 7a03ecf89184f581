import asyncio
import json
import signal
import socket
import subprocess
from urllib.parse import urlsplit

from openapi_spec_validator import validate
from support import homes, http, refused

from turnkeeper.client import AsyncClient, Client
from turnkeeper.testing import Gate, say

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PROBLEM_FIELDS = {"type", "title", "status", "code", "layer", "retryable", "detail", "hint", "trace_id"}


def sse(response):
    messages = [
        dict(line.split(": ", 1) for line in block.split("\n"))
        for block in response.text.split("\n\n")
        if block
    ]
    return [(int(message["id"]), json.loads(message["data"])) for message in messages]


def test_a_program_runs_a_turn_with_plain_http_and_resumes_from_any_cursor(rig, model):
    model.script(say("a\n\n", "b\u2028\0", "c"))
    api = http(rig)
    created = api.post("/v1/sessions", json={"workspace": str(rig.workspace), "name": "修复 it?"})
    assert (created.status_code, created.json()["seq"]) == (201, 0)
    path = "/v1/sessions/修复 it%3F"
    queued = api.post(
        f"{path}/turns", json={"input": "hi"}, headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    )
    assert (queued.status_code, queued.json()["status"]) == (202, "queued")
    turn = api.get(f"{path}/turns/{queued.json()['id']}?wait=60").json()
    assert (turn["reply"], turn["trace_id"]) == ("a\n\nb\u2028\0c", TRACE)

    def read(target, **headers):
        return sse(api.get(target, headers=headers))

    events = read(f"{path}/events?follow=false")
    assert (
        [id for id, _ in events] == [event["seq"] for _, event in events] == list(range(1, len(events) + 1))
    )
    for cursor in range(len(events) + 2):
        assert read(f"{path}/events?follow=false&after={cursor}") == events[cursor:]
    assert read(f"{path}/events?follow=false&after=1", **{"Last-Event-ID": "3"}) == events[3:]
    feed = read("/v1/events?follow=false")
    assert [event["type"] for _, event in feed] == ["turn.queued", "turn.started", "turn.ended"]
    assert read(f"/v1/events?follow=false&after={feed[0][0]}") == feed[1:]
    assert 'turnkeeper_turns_total{code="",status="completed"} 1.0' in api.get("/metrics").text
    logged = [json.loads(line) for line in (rig.data / "server.log").read_text().splitlines()]
    assert [entry["trace_id"] for entry in logged if entry["message"].startswith("turn.")] == [TRACE] * 3


def test_the_openapi_document_is_valid_and_every_route_in_it_needs_the_token(rig):
    api = http(rig)
    document = api.get("/openapi.json").json()
    validate(document)
    assert "input" in document["components"]["schemas"]["NewTurn"]["required"]
    assert (rig.data / "server.json").stat().st_mode & 0o777 == 0o600
    assert urlsplit(str(api.base_url)).hostname == "127.0.0.1"

    wrong = {"Authorization": "Bearer wrong"}
    guarded = [
        (method, path)
        for path, item in document["paths"].items()
        for method in item
        if path.startswith("/v1")
    ]
    assert len(guarded) > 15
    assert {api.request(method, path, headers=wrong).status_code for method, path in guarded} == {401}
    assert api.get("/healthz", headers=wrong).status_code == 200


def test_bad_input_gets_the_one_error_shape_and_stores_nothing(rig, client, session):
    api, turns, workspace = http(rig), f"/v1/sessions/{session}/turns", str(rig.workspace)
    escaping_skill = {"name": "s", "instructions": "---", "files": {"../x": ""}}
    bad_sessions = [
        ({"workspace": "/nonexistent"}, "workspace_invalid", "does not exist"),
        ({"workspace": "relative"}, "workspace_invalid", "absolute"),
        ({"workspace": "/a\0b"}, "workspace_invalid", "does not exist"),
        ({"workspace": str(rig.data)}, "workspace_invalid", "data folder"),
        (
            {"workspace": workspace, "writable": [str(rig.data / "sessions" / "..")]},
            "workspace_invalid",
            "data",
        ),
        ({"workspace": workspace, "permission": "read-only"}, "invalid_request", "permission"),
        ({"workspace": workspace, "name": "a/b"}, "invalid_request", "a name with no `/`"),
        ({"workspace": workspace, "name": "work"}, "session_exists", "work"),
        ({"workspace": workspace, "secrets": {"PIN": "123"}}, "invalid_request", "PIN"),
        ({"workspace": workspace, "secrets": {"A": "workspace"}}, "invalid_request", "own words"),
        ({"workspace": workspace, "allow": [""]}, "invalid_request", "prefix"),
        ({"workspace": workspace, "mcp_servers": {"m": {}}}, "invalid_request", "command"),
        ({"workspace": workspace, "skills": [escaping_skill]}, "invalid_request", "../x"),
    ]
    bad_turns = [
        ({"input": " \n"}, "prompt_empty", "no text"),
        ({"input": "x" * (2**20 + 1)}, "prompt_too_long", "1,048,576"),
        ({"input": "x" * (33 << 20)}, "body_too_large", "limit"),
        ({"input": "x", "idle_timeout": -1}, "invalid_request", "idle_timeout"),
        ({"input": "x", "output_schema": {"type": "nonsense"}}, "invalid_request", "nonsense"),
        ({"input": "x", "output_schema": {"$schema": []}}, "invalid_request", "schema"),
        ({"input": "x", "options": {"modle": "m"}}, "invalid_request", "modle"),
        ({"input": "x", "options": {"env": {"1A": ""}}}, "invalid_request", "no digit first"),
        ({"input": [{"type": "image", "url": "file:///etc/passwd"}]}, "invalid_request", "url"),
    ]
    answers = [(api.post("/v1/sessions", json=body), *rest) for body, *rest in bad_sessions]
    answers += [(api.post(turns, json=body), *rest) for body, *rest in bad_turns]
    answers += [
        (api.post(turns, content=b'{"input": "\xff"}'), "invalid_request", "body"),
        (api.post(turns, content=b'{"options": {"a":' + b"[" * 100_000), "invalid_request", "body"),
        (api.get(f"{turns}/none"), "turn_not_found", "none"),
        (api.get(f"{turns}?limit=x"), "invalid_request", "limit"),
        (api.get("/v1/sessions/none/events"), "session_not_found", "none"),
        (api.get("/v1/nothing"), "not_found", "/v1/nothing"),
        (api.put(turns), "method_not_allowed", "PUT"),
    ]
    for response, code, cause in answers:
        problem = response.json()
        assert (problem["code"], problem["status"]) == (code, response.status_code), problem
        assert cause in problem["detail"] and problem.keys() >= PROBLEM_FIELDS and problem["trace_id"]
        assert response.headers["content-type"] == "application/problem+json"
    assert [(item.id, item.seq) for item in client.sessions().items] == [(session, 0)]


def test_a_broken_codex_set_up_is_named_and_stores_nothing(rig, client):
    def refusal(code):
        with refused(code) as caught:
            client.create_session(rig.workspace)
        return caught.value.problem.detail

    del rig.env["SCRIPTED_API_KEY"]
    assert "SCRIPTED_API_KEY" in refusal("not_logged_in")
    (rig.codex_home / "config.toml").write_text("[features]\nplugins = false\n")
    assert "auth.json" in refusal("not_logged_in")
    (rig.codex_home / "config.toml").write_text('model = "a"\n\nbroken = \n')
    detail = refusal("codex_config_invalid")
    assert str(rig.codex_home / "config.toml") in detail and "line 3" in detail
    (rig.codex_home / "config.toml").unlink()
    rig.env["TURNKEEPER_CODEX"] = "/nonexistent/codex"
    client.restart_server()
    assert "/nonexistent/codex" in refusal("codex_not_found")
    assert client.sessions().items == []


def test_a_key_in_the_codex_homes_env_file_counts_and_is_redacted(rig, client, model):
    del rig.env["SCRIPTED_API_KEY"]
    (rig.codex_home / ".env").write_text('SCRIPTED_API_KEY="from-the-env-file"\n')
    model.script(say("it is from-the-env-file"))
    assert client.run(client.create_session(rig.workspace).id, "go").reply == "it is [redacted]"
    assert model.requests[0].headers["authorization"] == "Bearer from-the-env-file"


def test_a_config_that_only_codex_can_fault_is_named_by_file_and_line(rig, client):
    config = rig.codex_home / "config.toml"
    config.write_text(f"# mine\n\nmodel_context_window = 'large'\n{config.read_text()}")
    with refused("codex_config_invalid") as caught:
        client.create_session(rig.workspace)
    assert f"{config}:3" in caught.value.problem.detail
    assert client.sessions().items == []


def test_a_stalled_reader_slows_nobody_and_misses_nothing(rig, client, model, session):
    url = urlsplit(client.endpoint.url)
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect((url.hostname, url.port))
        request = (
            f"GET /v1/sessions/work/events HTTP/1.0\r\nAuthorization: Bearer {client.endpoint.token}\r\n\r\n"
        )
        stalled.sendall(request.encode())
        model.script(say(*["x" * 2000] * 4000))
        assert len(client.run(session, "go").reply) == 8_000_000

        last, ids = client.session(session).seq, []
        for line in stalled.makefile("rb"):
            if line.startswith(b"id: "):
                ids.append(int(line[4:]))
                if ids[-1] == last:
                    break
    assert ids == list(range(1, last + 1))


def test_a_service_takes_its_operators_token_and_sends_heartbeats(rig, client):
    rig.env |= {"TURNKEEPER_HEARTBEAT": "0.05"}
    session = client.create_session(rig.workspace).id
    environment = {**rig.env, "TURNKEEPER_TOKEN": "the-operators-token"}
    with subprocess.Popen(
        rig.command("serve", "--host", "127.0.0.1"), env=environment, stderr=subprocess.PIPE
    ) as serve:
        url = json.loads(serve.stderr.readline())["url"]
        assert url == client.endpoint.url
        remote = Client(url, "the-operators-token")
        assert remote.run(session, "hi").reply == "ok"
        with refused("unauthorized"):
            Client(url, client.endpoint.token).sessions()
        with http(rig).stream("GET", f"/v1/sessions/{session}/events?after=99") as response:
            assert next(response.iter_lines()) == ": heartbeat"
        assert "already serves" in rig.cli("serve").stderr

        client.restart_server()
        assert json.loads((rig.data / "server.json").read_text())["pid"] == serve.pid
        remote.run(session, "hi")
        serve.send_signal(signal.SIGINT)
        assert (serve.wait(), homes(rig)) == (0, [])
    with refused("server_unreachable"):
        Client(url, "the-operators-token", patience=0).sessions()


def test_the_async_client_rides_through_a_crash(rig, model):
    gate = Gate()
    model.script(say("a", gate, "b"))

    async def converse():
        async with AsyncClient(environ=rig.env) as client:
            session = await client.create_session(rig.workspace)
            turn, deltas = await client.send(session.id, "go"), []
            async for event in client.follow(turn):
                if event.type == "message.delta":
                    deltas.append(event.data["text"])
                    if deltas == ["a"]:
                        rig.kill_server()
                        gate.open()
            with refused("session_not_found"):
                await client.session("none")
            return (
                deltas,
                await client.run(session.id, "more"),
                [entry async for entry in client.feed(follow=False)],
            )

    deltas, second, feed = asyncio.run(converse())
    assert (deltas, second.reply, len(feed)) == (["a", "b"], "ok", 6)
