import signal
import subprocess
from xml.etree.ElementTree import fromstring

import pytest
from support import eventually, processes_under

from turnkeeper.testing import Gate, say, shell

SLEEP = "touch begun; sleep 600"


def start(rig, *arguments):
    command = rig.command(*arguments, "--ephemeral")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=rig.workspace, env=rig.env, text=True, **pipes)


def has_begun(rig):
    return (rig.workspace / "begun").exists() or any(rig.data.glob("sessions/*/worktree/*/begun"))


def end(rig, process, number=signal.SIGTERM):
    eventually(lambda: has_begun(rig))
    process.send_signal(number)
    output, _ = process.communicate()
    assert process.returncode == 128 + number
    return output


def assert_no_process(rig):
    assert rig.client.endpoint.local.holder() is None
    # The server lets go of its lock a moment before it exits.
    eventually(lambda: not processes_under(rig.root), timeout=5)


@pytest.fixture(autouse=True)
def spares(rig):
    del rig.env["TURNKEEPER_SPARES"]


def test_a_signal_ends_the_turn_and_leaves_no_process_but_keeps_the_files(rig, model):
    model.script(shell(SLEEP, yield_time_ms=600_000))
    end(rig, start(rig, "run", "-s", "ci", "wait"))
    assert_no_process(rig)
    assert [turn.status for turn in rig.client.turns("ci").items] == ["interrupted"]
    assert has_begun(rig)


def test_a_signal_during_the_set_up_leaves_no_process(rig):
    end(rig, start(rig, "run", "--worktree", "--setup", SLEEP, "wait"), signal.SIGINT)
    assert_no_process(rig)
    assert rig.client.sessions().items == []


def test_a_signal_ends_the_set_up_on_a_server_that_stays(rig, model):
    model.script(say("Hello."))
    rig.client.run(rig.client.create_session(rig.workspace, "theirs").id, "hi")
    server = rig.client.endpoint.local.holder()
    end(rig, start(rig, "run", "--worktree", "--setup", SLEEP, "wait"))
    eventually(
        lambda: not has_begun(rig) and "sleep" not in {each.name() for each in processes_under(rig.root)}
    )
    assert rig.client.endpoint.local.holder() == server
    assert [session.name for session in rig.client.sessions().items] == ["theirs"]


def test_a_turn_that_completes_takes_its_background_command_with_it(rig, model):
    model.script(shell("sleep 600", yield_time_ms=10), say("Started."))
    done = rig.cli("run", "--ephemeral", "start it")
    assert (done.returncode, done.stdout) == (0, "Started.\n"), done.stderr
    assert_no_process(rig)


def test_someone_elses_turn_and_their_server_go_on(rig, model):
    gate = Gate()
    model.script(say(gate, "Mine."), shell(SLEEP, yield_time_ms=600_000))
    theirs = rig.client.send(rig.client.create_session(rig.repository("other")).id, "hi")
    gate.wait_until_reached()
    server = rig.client.endpoint.local.holder()
    end(rig, start(rig, "run", "wait"))
    assert rig.client.endpoint.local.holder() == server
    gate.open()
    assert rig.client.wait(theirs).reply == "Mine."


def test_a_signal_cancels_a_batch_with_its_queued_tasks_and_leaves_no_process(rig, model):
    model.script(shell(SLEEP, yield_time_ms=600_000))
    (file := rig.root / "tasks.toml").write_text('[[task]]\nprompt = "wait"\n' * 3)
    report = end(rig, start(rig, "task", "run", "-f", str(file), "-j", "1", "--format", "junit"))
    assert [error.get("type") for error in fromstring(report).iter("error")] == ["cancelled"] * 3
    assert_no_process(rig)
    assert [task.status for task in rig.client.tasks().items] == ["cancelled"] * 3
    assert len(model.requests) == 1
