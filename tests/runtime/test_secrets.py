import os
import sqlite3
from contextlib import closing

import zstandard
from support import eventually, history, homes, mcp_server, until

from turnkeeper.runners.agent.connection import RESERVED_BYTES
from turnkeeper.testing import Gate, http_error, mcp, say, shell, together
from turnkeeper.testing.rig import PROVIDER_KEY

SECRET = 'pa"ss\\wörd-12345'
SHAPED = "ghp_" + "a1B2" * 9


def everything_stored(rig):
    """The database with its batches unpacked, and the log."""
    parts = [(rig.data / "server.log").read_bytes()]
    with closing(sqlite3.connect(rig.data / "turnkeeper.db")) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            for value in (value for row in database.execute(f"SELECT * FROM {table}") for value in row):
                packed = isinstance(value, bytes) and value.startswith(zstandard.FRAME_HEADER)
                parts.append(zstandard.decompress(value) if packed else str(value).encode())
    return b"\n".join(parts).decode()


def test_secrets_reach_codex_whole_and_nothing_that_we_store(rig, client, model):
    (rig.codex_home / "auth.json").write_text('{"tokens": {"refresh_token": "login-refresh-token"}}')
    server = mcp_server(env={"MCP_TOKEN": "mcp-token-value"})
    server["args"] += [
        "--token",
        "mcp-token-value-b",
        "--url=http://u:another-mcp-token@h/?api_key=third-mcp-token",
    ]
    session = client.create_session(rig.workspace, secrets={"DEPLOY": SECRET}, mcp_servers={"m": server}).id
    token, gate = client.endpoint.token, Gate()
    known = [PROVIDER_KEY, "login-refresh-token", token, SHAPED]
    reply = f"{SECRET} {' '.join(known)} but TOKEN=example stays"
    model.script(shell('echo "$DEPLOY"'), mcp("m", "whoami"), say(gate, "cut"), say(*reply, delay=0.002))
    turn = client.send(session, f"use {SECRET} and {SHAPED}")
    gate.wait_until_reached()
    client.steer(session, f"also {PROVIDER_KEY}")
    ended = client.wait(turn)
    model.script(http_error(401, f"bad key {PROVIDER_KEY}, password=hunter2000"))
    error = client.run(session, "again").error

    assert model.requests[0].prompt == f"use {SECRET} and {SHAPED}"
    assert SECRET in model.requests[1].tool_outputs[0]
    assert model.requests[-2].prompt == f"also {PROVIDER_KEY}"
    assert ended.reply == "[redacted] " * 5 + "but TOKEN=example stays"
    assert "hunter2000" not in error.detail
    streamed = "".join(event.data["text"] for event in history(client, session, "message.delta"))
    stored = everything_stored(rig) + streamed + repr(client.session(session))
    for secret in ("rd-12345", "mcp-token", *(value[4:] for value in known)):
        assert secret not in stored
    assert "hunter2000" not in stored
    private = [
        *(rig.data / "sessions" / session).rglob("*.jsonl"),
        *(rig.data / "sessions" / session).glob("vault/*"),
    ]
    private += [homes(rig)[0] / "stdout", rig.data / "server.json", rig.data / "turnkeeper.db"]
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}
    (kept,) = (rig.data / "sessions" / session / "vault").iterdir()
    assert b'"DEPLOY"' in kept.read_bytes()


def test_a_secret_that_is_half_out_when_the_server_dies_is_still_removed(rig, client, model, session):
    gate = Gate()
    model.script(say("key: " + PROVIDER_KEY[:15], gate, PROVIDER_KEY[15:] + " end"))
    turn = client.send(session, "go")
    until(client, turn, "message.delta")
    rig.kill_server()
    gate.open()
    client.wait(turn)
    streamed = "".join(event.data["text"] for event in history(client, session, "message.delta"))
    assert streamed == f"key: {PROVIDER_KEY[:3]}[redacted] end"


def test_a_spool_is_freed_as_it_is_read(rig, client, model, session):
    model.script(say(*["x" * 1000] * 1000))
    client.run(session, "go")
    with (homes(rig)[0] / "stdout").open("rb") as spool:
        eventually(lambda: len(os.pread(spool.fileno(), 1 << 23, 0).replace(b"\0", b"")) < 100_000)
        status = os.fstat(spool.fileno())
    assert status.st_size > 2_000_000
    # Room past the end is kept, against a full disk.
    assert status.st_blocks * 512 < RESERVED_BYTES + 100_000


def test_a_secret_that_was_replaced_during_a_turn_stays_redacted(rig, client, model):
    session, gate = client.create_session(rig.workspace, secrets={"DB": "the-first-value"}).id, Gate()
    model.script(together(say(gate, "now"), shell("echo $DB")))
    turn = client.send(session, "go")
    gate.wait_until_reached()
    client.update_session(session, secrets={"DB": "the-second-value"})
    rig.kill_server()
    gate.open()
    client.wait(turn)
    assert "the-first-value" in model.requests[-1].tool_outputs[0]
    assert "first-value" not in everything_stored(rig)
