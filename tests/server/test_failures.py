"""A server that cannot start, or cannot store, is reported by its real cause."""

import sqlite3
from contextlib import closing

import psutil
import pytest
from support import eventually, homes, patch_server, refused, until

from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.testing import Gate, say


def execute(rig, statement):
    with closing(sqlite3.connect(rig.data / "turnkeeper.db", timeout=30)) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: b"not a database" * 1000],
    ids=["truncated", "emptied", "overwritten"],
)
def test_a_damaged_database_is_named(rig, client, session, damage):
    client.run(session, "hi")
    client.stop_server()
    database = rig.data / "turnkeeper.db"
    database.write_bytes(damage(database.read_bytes()))
    with refused("store_corrupt") as caught:
        client.sessions()
    assert str(database) in caught.value.problem.detail


def test_a_fault_inside_the_server_is_named(rig, client, session):
    client.stop_server()
    execute(rig, "UPDATE sessions SET needs_host = 1, state = CAST('{' AS BLOB)")
    with refused("server_failed") as caught:
        client.sessions()
    assert "truncated" in caught.value.problem.detail


def test_a_server_that_keeps_crashing_under_a_request_is_quoted(rig, session):
    rig.client.stop_server()
    crash = """
import turnkeeper.server.serve as serve

async def fail(*_):
    raise RuntimeError("a broken chore")

serve.leave_when_idle = fail
serve.EmbeddedServer.serve = lambda *_: serve.asyncio.Event().wait()
"""
    patch_server(rig, crash)
    with pytest.raises(TurnkeeperError, match="a broken chore"):
        Client(environ=rig.env, patience=1).sessions()


def test_a_server_that_has_gone_leaves_no_zombie_in_the_program_that_started_it(client):
    pid = client.endpoint.local.ensure().pid
    client.stop_server()
    assert eventually(lambda: not psutil.pid_exists(pid), timeout=10)


def test_a_server_that_aborts_is_not_explained_by_an_older_log(rig, client, session):
    client.stop_server()
    patch_server(rig, "import os; os.abort()")
    with refused("server_failed") as caught:
        client.sessions()
    assert "signal 6" in caught.value.problem.detail
    assert "exiting" not in caught.value.problem.detail


def test_a_write_that_the_database_will_never_take_ends_the_turn(rig, client, model, session):
    model.script(say("one ", gate := Gate(), "two"))
    turn = client.send(session, "go")
    until(client, turn, "message.delta")
    execute(
        rig,
        "CREATE TRIGGER refuse BEFORE UPDATE OF spool_offset ON sessions "
        "WHEN NEW.spool_offset > OLD.spool_offset BEGIN SELECT RAISE(ABORT, 'a broken constraint'); END",
    )
    gate.open()
    ended = client.wait(turn)
    assert (ended.status, homes(rig)) == ("lost", [])
    assert "a broken constraint" in ended.error.detail


def test_a_write_that_the_database_refuses_once_loses_no_turn(rig, client, model, session):
    model.script(say(gate := Gate(), "whole"))
    turn = client.send(session, "go")
    gate.wait_until_reached()
    execute(rig, "CREATE TRIGGER refuse BEFORE INSERT ON batches BEGIN SELECT RAISE(ABORT, 'refused'); END")
    gate.open()
    eventually(lambda: "the host failed" in (rig.data / "server.log").read_text())
    execute(rig, "DROP TRIGGER refuse")
    assert client.wait(turn).reply == "whole"
