"""A session's sandbox as it starts, dies, sleeps and changes hands."""

import socket
import subprocess

import psutil
from reused_server import own_server, reused_server
from support import (
    ROOT,
    both_logins,
    eventually,
    history,
    homes,
    is_alive,
    need,
    outputs,
    patch_server,
    until,
)

from turnkeeper.codex.home import Home
from turnkeeper.sandbox.gateway.control import LOCK
from turnkeeper.testing import Gate, say, shell, together

pytestmark = reused_server


def sandbox_of(rig):
    (home,) = homes(rig)
    return Home(home).sandbox


@both_logins
def test_a_sandbox_that_dies_fails_its_turn_in_words_and_is_replaced(rig, client, model, session):
    model.script(shell("sleep 600", yield_time_ms=30_000))
    until(client, turn := client.send(session, "go"), "tool.started")
    sandbox_of(rig).kill()
    ended = client.wait(turn)
    assert (ended.status, ended.error.code) == ("failed", "sandbox_unavailable")
    assert outputs(client, model, session, "echo again") == ["again\n"]

    sandbox_of(rig).kill()
    eventually(lambda: not homes(rig))
    assert outputs(client, model, session, "echo and again") == ["and again\n"]


def test_a_sandbox_that_cannot_start_fails_the_turn_with_the_cause(rig, client, model, session):
    # A mount point is needed here, for the user's cache.
    (rig.home / ".npm").mkdir()
    (storage := rig.data / "sessions" / session / "var-tmp").mkdir(parents=True)
    (storage / "cache").symlink_to(rig.home)
    ended = client.run(session, "go")
    assert ended.error.code == "sandbox_unavailable" and "is a link" in ended.error.detail
    assert not model.requests and not homes(rig)


SANDBOX_ENDS_FIRST = """
import time
from turnkeeper.codex import process
from turnkeeper.codex.home import Home

end = process.end_codexes

def end_sandbox_first(folders):
    for home in map(Home, folders):
        if home.sandbox.find_init():
            home.sandbox.kill()
            while b"environment/disconnected" not in home.spool.read_bytes():
                time.sleep(0.01)
    end(folders)

process.end_codexes = end_sandbox_first
"""


@own_server
def test_a_sandbox_that_ends_because_its_codex_is_stopped_is_not_blamed(rig, client):
    patch_server(rig, SANDBOX_ENDS_FIRST)
    session = client.create_session(rig.workspace).id
    client.run(session, "hi")
    # Codex cannot parse this, and so is stopped.
    turn = client.run(session, "go", output_schema={"$serde_json::private::Number": "x"})
    assert (turn.status, turn.error.code) == ("failed", "codex_failed")


def before_each_start(rig, command):
    """Have a shell command run between a sandbox's planning and its start."""
    source = f"""
from turnkeeper.sandbox.instance import Sandbox

build = Sandbox._build_script
Sandbox._build_script = lambda *args, **named: {command!r} + "\\n" + build(*args, **named)
"""
    patch_server(rig, source)


@own_server
def test_a_sandbox_starts_although_the_folder_of_a_socket_to_hide_has_just_gone(rig, client, model):
    (folder := rig.root / "brief" / "run").mkdir(parents=True)
    before_each_start(rig, f"/bin/rm -rf {folder.parent}")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "socket"))
        assert outputs(client, model, client.create_session(rig.workspace).id, "echo ran") == ["ran\n"]
    assert not folder.parent.exists()


@own_server
def test_a_sandbox_may_take_longer_to_start_than_the_ten_seconds_that_codex_would_give_it(rig, client, model):
    before_each_start(rig, f"/bin/sleep 10.5; echo >>{rig.root}/starts")
    assert outputs(client, model, client.create_session(rig.workspace).id, "echo ran") == ["ran\n"]
    assert (rig.root / "starts").read_text() == "\n"


@both_logins
def test_a_background_command_that_sleep_ends_is_completed_and_the_model_is_told(rig, client, model, backend):
    session = client.create_session(rig.workspace).id
    model.script(shell("sleep 600", yield_time_ms=250))
    client.run(session, "go")
    client.sleep(session)
    started, completed = history(client, session, "tool.started", "tool.completed")
    assert (completed.type, completed.turn_id) == ("tool.completed", started.turn_id)
    assert (completed.data["item_id"], completed.data["status"]) == (started.data["item_id"], "failed")
    client.run(session, "again")
    assert "was ended when the session's sandbox stopped" in model.requests[-1].text


def test_the_model_is_told_of_a_background_command_whose_sandbox_died_between_turns(
    rig, client, model, session
):
    model.script(shell("sleep 600", yield_time_ms=250))
    client.run(session, "go")
    sandbox_of(rig).kill()
    eventually(lambda: not homes(rig))
    assert [event.data["status"] for event in history(client, session, "tool.completed")] == ["failed"]
    client.run(session, "again")
    assert model.requests[-1].text.count("was ended when the session's sandbox stopped") == 1


def test_a_sandbox_outlives_the_server_and_a_stop_leaves_nothing(rig, client, model, session):
    client.run(session, "wake")
    sandbox = sandbox_of(rig)
    inside = psutil.Process(sandbox.find_init())
    rig.kill_server()
    assert outputs(client, model, session, "echo adopted") == ["adopted\n"]
    assert sandbox.find_init() == inside.pid

    gateway = psutil.Process(int((rig.data / "sandboxes" / LOCK).read_text()))
    client.stop_server()
    eventually(lambda: not any(map(is_alive, (inside, gateway))))
    assert not sandbox.folder.exists()


@own_server
def test_a_turn_that_the_last_release_started_finishes_as_it_began(rig, model):
    archive = subprocess.run(["git", "archive", "40efa6f", "src"], cwd=ROOT, capture_output=True).stdout
    subprocess.run(["tar", "-x"], input=need(archive, "the history lacks 40efa6f"), cwd=rig.root, check=True)
    current = dict(rig.env)
    rig.env["PYTHONPATH"] = str(rig.root / "src")
    gate = Gate()
    escalated = shell("touch ~/escaped", sandbox_permissions="require_escalated", justification="Needed")
    model.script(together(say("Working", gate), shell("echo $TMPDIR > where")), escalated, say("Done."))
    assert rig.cli("run", "-s", "old", "--worktree", "--detach", "go").returncode == 0
    eventually(lambda: model.requests)
    rig.kill_server()

    rig.env = current
    client = rig.client
    session = client.session("old")
    gate.open()
    ended = next(event for event in client.events("old") if event.type == "turn.ended")
    assert ended.data["reply"] == "Done."
    # Under the old profile, an escalation in a worktree would run in the home folder.
    (declined,) = history(client, "old", "approval.resolved")
    assert (declined.data["decision"], declined.data["by"]) == ("deny", "policy")
    assert not (rig.home / "escaped").exists()
    before, now = outputs(client, model, "old", "cat where", "echo $TMPDIR")
    assert (before, now) == (f"{rig.data}/sessions/{session.id}/tmp\n", "/tmp\n")
