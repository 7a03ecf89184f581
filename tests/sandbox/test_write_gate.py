"""A turn may begin before its checkpoint is done, but nothing of the turn's may write before then."""

import time

import pytest
from sandbox.hooks import trust_hook
from sandbox.scratch_host import write
from support import eventually, mcp_server

from turnkeeper.testing import patch, shell
from turnkeeper.workspace.checkpoints.store import Checkpoints

# No event says that nothing happened. Without the gate, a write takes a tenth of this.
GRACE_SECONDS = 0.6


def wake(rig, client):
    """Return an awake session, its checkpoints, and an edit that none of them holds."""
    session = client.create_session(rig.workspace).id
    client.run(session, "hi")
    return session, Checkpoints(rig.data / "sessions" / session), write(rig.workspace / "mine", "mine\n")


@pytest.mark.parametrize("writer", ["command", "patch", "hook", "command, and the server dies"])
def test_the_model_is_asked_during_a_slow_checkpoint_and_writes_wait(rig, client, model, writer):
    if writer == "hook":
        trust_hook(rig, f"echo theirs > {rig.workspace}/mine")
    session, checkpoints, mine = wake(rig, client)
    steps = {"patch": patch("*** Update File: mine\n@@\n-mine\n+theirs"), "hook": shell("true")}
    model.script(steps.get(writer, shell("echo theirs > mine")))

    with checkpoints.held():
        turn = client.send(session, "overwrite it")
        eventually(lambda: len(model.requests) == 2)
        if "dies" in writer:
            rig.kill_server()
        time.sleep(GRACE_SECONDS)
        assert mine.read_text() == "mine\n"

    assert (client.wait(turn).status, mine.read_text()) == ("completed", "theirs\n")
    client.undo(session)
    assert mine.read_text() == "mine\n"


def test_a_turn_with_an_mcp_server_waits_for_its_checkpoint(rig, client, model):
    rig.configure_codex(mcp_servers={"notes": mcp_server()})
    session, checkpoints, _ = wake(rig, client)
    with checkpoints.held():
        turn = client.send(session, "again")
        time.sleep(GRACE_SECONDS)
        assert len(model.requests) == 1
    assert client.wait(turn).status == "completed"
