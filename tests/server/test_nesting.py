"""What Codex could not parse is refused, or fails at once."""

import json

import pytest
from support import http, refused

from turnkeeper.api.nesting import MAX_DOCUMENT_DEPTH, MAX_VALUE_DEPTH
from turnkeeper.testing import say


def nested(depth):
    return json.loads('{"x":' * depth + "1" + "}" * depth)


def test_the_deepest_schema_and_mcp_config_reach_codex_and_resume(client, model, session):
    server = {"command": "true", "enabled": False, **nested(MAX_VALUE_DEPTH)}
    for _ in range(2):
        model.script(say("{}"))
        schema = nested(MAX_DOCUMENT_DEPTH)
        turn = client.run(session, "go", output_schema=schema, options={"mcp_servers": {"deep": server}})
        assert turn.status == "completed", turn.error
        client.sleep(session)


def test_deeper_input_is_refused(rig, client, session):
    deep = nested(MAX_DOCUMENT_DEPTH + 1)
    server = {"command": "true", **nested(MAX_VALUE_DEPTH + 1)}
    for request in (
        lambda: client.send(session, "go", output_schema=deep),
        lambda: client.approve(session, "ap_1", answers=deep),
        lambda: client.create_session(rig.workspace, mcp_servers={"deep": server}),
    ):
        with refused("invalid_request") as caught:
            request()
        assert "nested more than" in caught.value.problem.detail
    with http(rig) as plain:
        answer = plain.patch(f"/v1/sessions/{session}", content='{"env":' + "[" * 100_000)
    assert "nested more than" in answer.json()["detail"]
    assert client.turns(session).items == []


def test_a_reply_that_is_too_deep_is_invalid(client, model, session):
    model.script(say(json.dumps(nested(MAX_DOCUMENT_DEPTH + 1))))
    assert client.run(session, "go", output_schema={}).error.code == "output_invalid"


@pytest.mark.parametrize("restart", [False, True])
def test_a_frame_that_codex_cannot_parse_fails_its_turn(rig, client, session, restart):
    client.run(session, "hi")
    if restart:
        rig.kill_server()
    # Its JSON library keeps this key for numbers.
    turn = client.run(session, "go", output_schema={"$serde_json::private::Number": "x"})
    assert (turn.status, turn.error.code) == ("failed", "codex_failed")
    assert "could not parse" in turn.error.detail
    assert client.run(session, "again").status == "completed"
