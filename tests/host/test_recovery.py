"""The server and Codex die at chosen moments. tests/host/chaos.py chooses them at random."""

import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import msgspec
import psutil
import pytest
from support import (
    ROOT,
    both_logins,
    codex_processes,
    eventually,
    history,
    homes,
    processes_under,
    refused,
    until,
)

from turnkeeper.api.sessions import NewTurn, Runner
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import sent_record, to_record
from turnkeeper.journal.state import State
from turnkeeper.process.pipes import encode_frame
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import load_settings
from turnkeeper.store.commits import commit, lock_state
from turnkeeper.testing import Gate, say, shell

WORDS = [f"w{number} " for number in range(60)]


def edit_state(rig, session, edit):
    with closing(sqlite3.connect(rig.data / "turnkeeper.db")) as database, database:
        (saved,) = database.execute("SELECT state FROM sessions WHERE id = ?", [session]).fetchone()
        state = msgspec.json.decode(saved, type=State)
        edit(state)
        database.execute("UPDATE sessions SET state = ? WHERE id = ?", [msgspec.json.encode(state), session])


@pytest.mark.parametrize(
    "end_server", [lambda rig: rig.kill_server(), lambda rig: rig.client.restart_server()]
)
@both_logins
def test_the_next_server_adopts_the_turn_and_runs_the_queue(rig, client, model, session, end_server):
    gate = Gate()
    model.script(say(*WORDS[:30], gate, *WORDS[30:]), say("second"))
    turn, queued = client.send(session, "first"), client.send(session, "second")
    (codex,) = eventually(lambda: codex_processes(rig))
    address = client.endpoint.url, client.endpoint.token

    deltas = []
    for event in client.follow(turn):
        if event.type == "message.delta":
            deltas.append(event.data["text"])
            if len(deltas) == 30:
                end_server(rig)
                gate.open()

    assert deltas == WORDS
    assert client.turn(session, turn.id).reply == "".join(WORDS)
    assert client.wait(queued).reply == "second"
    assert len(model.requests) == 2
    assert codex_processes(rig) == [codex]
    assert (client.endpoint.url, client.endpoint.token) == address


@both_logins
def test_a_turn_that_ended_while_no_server_ran_is_not_timed_out_or_lost(rig, client, model, session):
    gate = Gate()
    model.script(say("a", gate, "b"))
    turn = client.send(session, "go", hard_timeout=600)
    until(client, turn, "message.delta")
    rig.kill_server()
    gate.open()
    eventually(lambda: b"turn/completed" in (homes(rig)[0] / "stdout").read_bytes())
    codex_processes(rig)[0].kill()
    edit_state(rig, session, lambda state: setattr(state.turn, "started_at", 0))

    assert client.wait(turn).reply == "ab"


@both_logins
def test_an_approval_and_a_steer_survive_the_server(rig, client, model, session):
    gate = Gate()
    model.script(
        shell("touch .git/approved", sandbox_permissions="require_escalated"), say("a", gate), say("steered")
    )
    turn = client.send(session, "go")
    approval = until(client, turn, "approval.requested").data["id"]
    rig.kill_server()
    client.approve(session, approval)
    gate.wait_until_reached()
    client.steer(session, "turn left")
    rig.kill_server()

    assert client.wait(turn).reply == "steered"
    assert (rig.workspace / ".git" / "approved").exists()
    assert model.requests[-1].text.count("turn left") == 1
    assert len(history(client, session, "steer.applied", "steer.dropped")) == 1


@pytest.mark.parametrize("written", ["nothing", "half", "all but the newline", "all"])
@both_logins
def test_a_send_that_a_crash_cut_reaches_the_model_exactly_once(rig, client, model, session, written):
    client.run(session, "warm up")
    thread = client.session(session).thread_id
    rig.kill_server()
    params = {"threadId": thread, "input": [{"type": "text", "text": "héllo"}]}
    line = encode_frame({"id": "cut", "method": "turn/start", "params": params})
    runner = Runner("codex")
    records = [
        to_record(d.TurnAccepted("t", NewTurn(input="héllo"), runner)),
        to_record(d.TurnStarted("t", runner)),
    ]
    with open_storage(load_settings(rig.env)) as storage, storage.database.engine.begin() as connection:
        commit(connection, lock_state(connection, session), [*records, sent_record(line)], time.time())
    cut = {"nothing": b"", "half": line[:70], "all but the newline": line, "all": line + b"\n"}[written]
    (homes(rig)[0] / "stdin").write_bytes(cut)

    assert client.turn(session, "t", wait=60).status == "completed"
    assert [request.prompt for request in model.requests] == ["warm up", "héllo"]
    assert model.requests[-1].text.count("héllo") == 1


@both_logins
def test_when_codex_dies_the_turn_is_lost_and_the_thread_goes_on(rig, client, model):
    session = client.create_session(rig.workspace, permissions="full-access").id
    model.script(shell("sleep 600", yield_time_ms=250), say("so far", Gate()))
    turn = client.send(session, "remember this")
    until(client, turn, "message.delta")
    (codex,) = codex_processes(rig)
    (sleeper,) = eventually(lambda: [p for p in processes_under(rig.root) if p.info["name"] == "sleep"])
    codex.kill()

    lost = client.wait(turn)
    assert (lost.status, lost.reply, lost.partial, lost.error.code) == ("lost", None, "so far", "codex_died")
    assert sleeper not in processes_under(rig.root)
    assert client.run(session, "go on").status == "completed"
    assert "remember this" in model.requests[-1].text


def test_a_reused_pid_is_neither_adopted_nor_signalled(rig, client, model, session):
    model.script(say("so far", Gate()))
    turn = client.send(session, "go")
    until(client, turn, "message.delta")
    rig.kill_server()
    codex_processes(rig)[0].kill()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        started = psutil.Process(stranger.pid).create_time() - psutil.boot_time()

        def point_at_stranger(state):
            state.agent.process = msgspec.structs.replace(
                state.agent.process, pid=stranger.pid, started=started
            )

        edit_state(rig, session, point_at_stranger)
        assert client.wait(turn).status == "lost"
        client.stop_server()
        assert stranger.poll() is None
        stranger.kill()


@pytest.mark.parametrize("crashed", [False, True])
def test_stop_interrupts_the_turn_and_leaves_no_process(rig, client, model, crashed):
    rig.env["TURNKEEPER_SPARES"] = "1"
    session = client.create_session(rig.workspace, permissions="full-access").id
    model.script(shell("setsid sleep 600 >/dev/null 2>&1 & sleep 600", yield_time_ms=250), say("a", Gate()))
    turn = client.send(session, "go")
    until(client, turn, "message.delta")
    waiting = client.send(client.create_session(rig.workspace).id, "waits for the folder")
    eventually(lambda: len(homes(rig)) == 2)
    if crashed:
        rig.kill_server()

    assert client.stop_server()
    assert homes(rig) == []
    eventually(lambda: processes_under(rig.root) == [])
    assert not client.stop_server()
    assert client.turn(session, turn.id).status == "interrupted"
    assert client.turn(waiting.session_id, waiting.id).held


def test_a_waiting_reader_does_not_undo_a_stop(rig, client, session):
    client.run(session, "hi")
    events = client.events(session)
    next(events)
    client.stop_server()
    with refused("server_stopped"):
        list(events)
    assert client.endpoint.local.holder() is None


def test_a_codex_that_hangs_is_ended_and_replaced(rig, client, model):
    rig.env |= {"TURNKEEPER_INTERRUPT_TIMEOUT": "0.5"}
    session = client.create_session(rig.workspace).id
    model.script(say("a", Gate()))
    turn = client.send(session, "go")
    until(client, turn, "message.delta")
    (codex,) = codex_processes(rig)
    os.kill(codex.pid, signal.SIGSTOP)
    client.interrupt(session)

    assert client.wait(turn).status == "interrupted"
    assert codex not in processes_under(rig.root)
    assert client.run(session, "again").status == "completed"


def test_a_background_server_leaves_when_it_is_not_needed(rig, client, model):
    rig.env["TURNKEEPER_LEAVE_AFTER"] = "0.5"
    session = client.create_session(rig.workspace).id
    model.script(say(*"slower than the limit", delay=0.08))
    turn = client.send(session, "go")
    eventually(lambda: processes_under(rig.root) == [])
    assert client.turn(session, turn.id).reply == "slower than the limit"


def test_a_backup_restores_sessions_with_their_threads_and_checkpoints(rig, client, model, session):
    (copying,) = re.findall("^tar .*", (ROOT / "docs" / "service.md").read_text(), re.M)
    model.script(shell("echo blue >> README.md"))
    client.run(session, "my colour is blue")
    backup = rig.root / "backup"
    backup.mkdir()
    with closing(sqlite3.connect(rig.data / "turnkeeper.db")) as database:
        database.execute("VACUUM INTO ?", [str(backup / "turnkeeper.db")])
    subprocess.run(copying, shell=True, env=rig.env | {"BACKUP": str(backup)}, check=True)
    client.stop_server()
    subprocess.run(["rm", "-r", rig.data], check=True)
    backup.rename(rig.data)

    assert " A scratch repository.\n+blue" in rig.client.diff("work").patch
    assert rig.client.run("work", "which colour?").number == 2
    assert "my colour is blue" in model.requests[-1].text
