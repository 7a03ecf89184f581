"""What becomes of a turn when an ACP agent can do little, misbehaves, or may not have got the prompt."""

import json
import sys
import time
from pathlib import Path

import pytest
from support import history, refused, until

from turnkeeper.api.sessions import Abilities, ImagePart, NewTurn, Runner
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import sent_record, to_record
from turnkeeper.process.pipes import encode_frame
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import load_settings
from turnkeeper.store.commits import commit, lock_state
from turnkeeper.testing import Rig

pytestmark = pytest.mark.xdist_group("stand_in_agent")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("stand-in") / "rig", "http://127.0.0.1:9/v1") as rig:
        program = Path(__file__).with_name("stand_in_agent.py").read_text()
        rig.configure(interrupt_timeout=2, agents={"plain": {"command": [sys.executable, "-c", program]}})
        yield rig


@pytest.fixture
def session(rig, client):
    return client.create_session(rig.workspace, agent="plain").id


def notices(client, turn):
    return [e.data["code"] for e in history(client, turn.session_id, "notice") if e.turn_id == turn.id]


def test_an_agent_that_cannot_resume_or_be_metered_says_so_and_wakes_from_a_digest(rig, client, session):
    first = client.run(session, "remember the heron")
    assert first.runner.abilities == Abilities(
        takes_steers=False, resumes_thread=False, approvals="advisory", usage="partial"
    )
    assert (first.usage.total_tokens, notices(client, first)) == (10, ["usage_partial"])
    client.sleep(session)
    second = client.run(session, "which bird")
    (prompt,) = json.loads(second.reply)
    assert "remember the heron" in prompt and "thread_replaced" in notices(client, second)
    shown = rig.cli("watch", session).stdout
    assert "plain cannot resume" in shown and "Codex" not in shown and "with no model" not in shown

    image = client.run(session, [ImagePart(url="data:image/png;base64,AAAA")])
    assert (image.status, image.error.code) == ("failed", "agent_unsupported")
    with refused("agent_unsupported"):
        client.open_terminal(session)


def test_a_digest_has_what_came_before_a_fork_or_a_handoff(rig, client, session, tmp_path):
    client.run(session, "remember the heron")
    grandchild = client.fork(client.fork(session).id).id
    assert "remember the heron" in client.run(grandchild, "which bird").reply

    client.create_handoff(session, file := tmp_path / "work.zip")
    rig.git("clone", "-q", ".", str(clone := tmp_path / "clone"))
    resumed = rig.cli("handoff", "resume", str(file), "-C", str(clone), "-s", "anew", "--fresh")
    assert resumed.returncode == 0, resumed.stderr
    client.run("anew", "hello")
    client.sleep("anew")
    (prompt,) = json.loads(client.run("anew", "which bird").reply)
    assert "remember the heron" in prompt.partition("In this session:")[0]


@pytest.mark.parametrize("fault", ["wait", "hang"])
def test_a_cancel_that_is_ignored_or_called_a_success_still_interrupts(client, session, fault):
    turn = client.send(session, fault)
    until(client, turn, "message.delta")
    client.interrupt(session)
    turn = client.wait(turn)
    assert (turn.status, turn.reply) == ("interrupted", None)


def test_an_agent_that_dies_loses_the_turn_and_is_started_again(client, session):
    turn = client.run(session, "exit")
    assert (turn.status, turn.error.code, turn.partial) == ("lost", "agent_died", '["exit"]')
    assert "out of memory" in turn.error.detail
    assert client.run(session, "again").status == "completed"


@pytest.mark.parametrize("written", ["all but the newline", "the prompt alone"])
def test_a_prompt_that_a_crash_cut_is_never_sent_again(rig, client, session, written):
    client.run(session, "warm up")
    rig.kill_server()
    params = {"sessionId": "s", "prompt": [{"type": "text", "text": "cut"}]}
    line = encode_frame({"jsonrpc": "2.0", "id": "prompt-1", "method": "session/prompt", "params": params})
    runner = Runner("plain")
    decisions = [d.TurnAccepted("t", NewTurn(input="cut"), runner), d.TurnStarted("t", runner)]
    with open_storage(load_settings(rig.env)) as storage, storage.database.engine.begin() as connection:
        state = lock_state(connection, session)
        commit(connection, state, [*map(to_record, decisions), sent_record(line)], time.time())
    arrived = written == "the prompt alone"
    (rig.data / "homes" / state.agent.process.home / "stdin").write_bytes(line + b"\n" if arrived else line)

    turn = client.turn(session, "t", wait=60)
    assert (turn.status, turn.reply) == (("completed", '["warm up", "cut"]') if arrived else ("lost", None))
    assert client.frames(session).count(b'"session/prompt"') == 2
