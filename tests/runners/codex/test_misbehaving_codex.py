import json
import shlex
import sys
from pathlib import Path

import pytest
from support import history, homes


@pytest.fixture
def stand_in(rig):
    def install(*arguments, script=None):
        command = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in_codex.py")), *arguments])
        binary = rig.root / "codex"
        binary.write_text(f"#!/bin/sh\n{script or f'exec {command}'}\n")
        binary.chmod(0o755)
        rig.env["TURNKEEPER_CODEX"] = str(binary)
        return rig.client.create_session(rig.workspace).id

    return install


def test_no_line_stops_the_reader_and_an_unknown_request_is_refused(client, stand_in):
    answer = json.loads(client.run(stand_in(), "garbage").reply)
    assert (answer["id"], answer["error"]["code"]) == (0, -32601)


def test_an_outcome_is_never_misread(client, stand_in):
    session = stand_in()
    assert client.run(session, "never ends", idle_timeout=0.5).reply == "the final answer"
    unknown, empty = client.run(session, "new status"), client.run(session, "empty success")
    assert (unknown.status, unknown.reply, unknown.partial) == ("failed", None, "half")
    assert (empty.status, empty.error.detail) == ("failed", "it broke")

    client.run(session, "goes on by itself")
    endings = (event for event in client.events(session) if event.type == "turn.ended")
    assert next(event for event in endings if event.data["reply"] == "not asked for")
    assert [turn.reply for turn in client.turns(session, limit=1).items] == ["not asked for"]


def test_a_request_without_a_reply_has_a_deadline(rig, client, stand_in):
    rig.env |= {"TURNKEEPER_REQUEST_TIMEOUT": "3", "TURNKEEPER_INTERRUPT_TIMEOUT": "0.3"}
    turn = client.run(stand_in(), "never answers")
    assert (turn.status, turn.error.context["awaited"]) == ("timed_out", "the reply to turn/start")
    assert homes(rig) == []


def test_the_handshake_has_a_deadline(rig, client, stand_in):
    rig.env["TURNKEEPER_REQUEST_TIMEOUT"] = "0.5"
    turn = client.run(stand_in("--mute"), "hi")
    assert (turn.status, turn.error.code, homes(rig)) == ("failed", "codex_unresponsive", [])


def test_a_codex_that_exits_at_once_is_quoted_without_its_secrets(client, stand_in):
    session = stand_in(script='echo "no luck with $SCRIPTED_API_KEY and TOKEN=abcdef" >&2')
    turn = client.run(session, "hi")
    assert (turn.status, turn.error.code) == ("failed", "codex_died")
    assert turn.error.detail.endswith("no luck with [redacted] and TOKEN=[redacted]")
    assert len(history(client, session, "turn.ended")) == 1
