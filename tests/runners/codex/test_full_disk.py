"""The data folder's disk fills up, and has room again a moment later."""

import itertools
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import eventually, history, homes, need, refused, until

from turnkeeper.host.pool import ATTEMPTS
from turnkeeper.testing import Gate, failed, say, shell, together

WORDS = [f"w{number} " for number in range(600)]
# Their frames take more than the room that is reserved for them.
FLOOD = [f"w{number} " for number in range(6000)]


@pytest.fixture(autouse=True)
def small_disk(rig):
    rig.data.mkdir()
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=40m,nr_inodes=5000", "tmpfs", rig.data], capture_output=True
    )
    need(mounted.returncode == 0, "a small file system cannot be mounted without root")
    yield
    subprocess.run(["mount", "-o", "remount,size=80m,nr_inodes=10000", rig.data], check=True)
    rig.__exit__()
    subprocess.run(["umount", "--lazy", rig.data], check=True)


@contextmanager
def full_disk(rig):
    with pytest.raises(OSError, match="No space"), (rig.data / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    yield
    (rig.data / "filler").unlink()


def wait_for_stderr(rig, text):
    (home,) = homes(rig)
    eventually(lambda: text in (home / "stderr").read_text())


def start_streaming(client, session, **limits):
    turn = client.send(session, "go", **limits)
    until(client, turn, "message.delta", text="w0 ")
    return turn


def test_a_full_disk_refuses_new_turns_and_harms_nothing(rig, client, model, session):
    client.run(session, "before")
    client.sleep(session)
    with full_disk(rig):
        with refused("store_full"):
            client.send(session, os.urandom(500_000).hex())
        assert client.turns(session).items[0].reply == "ok"

    assert client.run(session, "after").number == 2
    assert "before" in model.requests[-1].text
    assert [event.seq for event in history(client, session)] == list(
        range(1, client.session(session).seq + 1)
    )


def test_a_turn_that_ends_on_a_full_disk_loses_no_event_and_is_remembered(rig, client, model, session):
    model.script(say(WORDS[0], gate := Gate(), *WORDS[1:]))
    turn = start_streaming(client, session)
    with full_disk(rig):
        gate.open()
        wait_for_stderr(rig, "failed to record rollout items")

    assert client.wait(turn).reply == "".join(WORDS)
    assert "".join(event.data["text"] for event in history(client, session, "message.delta")) == "".join(
        WORDS
    )
    (rollout,) = rig.data.glob("sessions/**/rollout-*.jsonl")
    assert "task_complete" in rollout.read_text()


@pytest.mark.parametrize("restart", [False, True])
def test_a_turn_whose_output_is_lost_completes_from_its_rollout(rig, client, model, session, restart):
    client.run(session, "an earlier turn")
    filling, freed = Gate(), Gate()
    model.script(
        together(say("First."), shell("true")),
        together(say(FLOOD[0], filling, *FLOOD[1:], freed), shell("touch made")),
        say(*WORDS),
    )
    turn = start_streaming(client, session)
    with full_disk(rig):
        filling.open()
        wait_for_stderr(rig, "Failed to write to stdout")
    if restart:
        rig.kill_server()
    until(client, turn, "notice", code="output_lost")
    freed.open()

    ended = client.wait(turn)
    assert (ended.status, ended.reply, ended.usage.total_tokens) == ("completed", "".join(WORDS), 330)
    said = [event.data["text"] for event in history(client, session, "message.completed")]
    assert said == ["ok", "First.", "".join(FLOOD), "".join(WORDS)]
    assert (rig.workspace / "made").exists()
    assert client.run(session, "again").status == "completed"
    assert "w5999" in model.requests[-1].text


@pytest.mark.parametrize(
    ("then", "status"),
    [
        (say(*WORDS), "completed"),
        (together(say("Nearly."), failed("server_error")), "failed"),
        (shell("true", sandbox_permissions="require_escalated", justification="I need it"), "lost"),
    ],
)
def test_the_ending_is_never_misread_from_a_rollout(rig, client, model, then, status):
    rig.env["TURNKEEPER_REQUEST_TIMEOUT"] = "8"
    model.script(together(say(FLOOD[0], gate := Gate(), *FLOOD[1:]), then))
    turn = start_streaming(client, client.create_session(rig.workspace).id)
    with full_disk(rig):
        gate.open()
        wait_for_stderr(rig, "Failed to write to stdout")
        wait_for_stderr(rig, "failed to record rollout items")
    ended = client.wait(turn)
    assert (ended.status, ended.reply) == (status, "".join(WORDS) if status == "completed" else None)


def test_a_turn_waits_for_room_to_start_codex(rig, client, session):
    (filler := rig.data / "filler").mkdir()
    # With no inode left, the database can still grow.
    with pytest.raises(OSError, match="No space"):
        for number in itertools.count():
            (filler / str(number)).touch()
    # Enough to accept a turn, and too few for a Codex home.
    for number in range(4):
        (filler / str(number)).unlink()
    turn = client.send(session, "go")
    eventually(lambda: (rig.data / "server.log").read_text().count("the host failed") > ATTEMPTS)
    shutil.rmtree(filler)
    assert client.wait(turn).status == "completed"


def test_a_server_with_no_room_to_start_says_so(rig, client, session):
    client.stop_server()
    (rig.data / "server.log").unlink()
    (rig.data / "server.lock").unlink()
    with full_disk(rig), refused("store_full"):
        client.sessions()


@pytest.mark.parametrize("command", [("gc",), ("rm", "--purge", "large")])
def test_a_full_disk_can_be_freed(rig, client, command):
    (rig.workspace / ".gitignore").write_text("node_modules/\n")
    folder = Path(client.create_session(rig.workspace, "large", worktree=True).workspace, "node_modules")
    folder.mkdir()
    (folder / "package").write_bytes(bytes(8 << 20))
    with full_disk(rig):
        done = rig.cli(*command)
        assert done.returncode == 0 and not folder.exists(), done.stderr
