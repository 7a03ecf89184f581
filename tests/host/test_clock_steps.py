"""Setting the system clock neither ends nor prolongs a wait."""

import os

import pytest
from support import eventually, history, homes, patch_server, until

from turnkeeper.testing import Gate, say, shell, stall

HOUR = 3600
# Python imports this as it starts, so the server sees a clock that the test can set.
SITECUSTOMIZE = """
import os, time
real = time.time
time.time = lambda: real() + os.stat({marker!r}).st_mtime - {zero}
"""
ZERO = 1_000_000


@pytest.fixture(params=["running", "restarted"])
def step_clock(request, rig):
    (marker := rig.root / "clock-offset").touch()
    os.utime(marker, (ZERO, ZERO))
    patch_server(rig, SITECUSTOMIZE.format(marker=str(marker), zero=ZERO))

    def step(seconds):
        if request.param == "restarted":
            rig.kill_server()
        os.utime(marker, (ZERO + seconds, ZERO + seconds))
        rig.client.sessions()

    return step


def start(rig, **options):
    return rig.client.create_session(rig.workspace, **options).id


def test_a_step_forward_ends_no_turn_approval_or_session(step_clock, rig, client, model):
    rig.env["TURNKEEPER_APPROVAL_TIMEOUT"] = "600"
    idle = start(rig, expires_after=600, permissions="read-only")
    client.run(idle, "hi")
    model.script(shell("true", sandbox_permissions="require_escalated", justification="I need it"))
    asking = client.send(start(rig), "go", hard_timeout=600)
    approval = until(client, asking, "approval.requested").data["id"]
    model.script(say("one ", gate := Gate(), "two"))
    streaming = client.send(start(rig, permissions="read-only"), "go", hard_timeout=600)
    until(client, streaming, "message.delta")

    step_clock(HOUR)
    assert client.run(idle, "again").status == "completed"
    gate.open()
    assert client.wait(streaming).reply == "one two"
    client.approve(asking.session_id, approval)
    assert client.wait(asking).status == "completed"
    assert len(history(client, idle, "session.woke")) == 1


def test_a_step_back_prolongs_no_turn_approval_or_session(step_clock, rig, client, model):
    rig.env |= {"TURNKEEPER_APPROVAL_TIMEOUT": "4", "TURNKEEPER_SLEEP_AFTER": "4"}
    model.script(shell("true", sandbox_permissions="require_escalated", justification="I need it"))
    asking = client.send(start(rig, expires_after=4), "go")
    until(client, asking, "approval.requested")
    model.script(stall("one "))
    stalled = client.send(start(rig, permissions="read-only"), "go", idle_timeout=4)
    until(client, stalled, "message.delta")

    step_clock(-HOUR)
    eventually(lambda: not homes(rig))
    assert client.wait(stalled).error.code == "idle_timeout"
    assert until(client, asking, "approval.resolved").data["by"] == "timeout"
    eventually(lambda: client.session(asking.session_id).expired)
