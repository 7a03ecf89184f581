"""`exec`, which runs the user's command in a session's sandbox."""

import asyncio
import json
import random
import subprocess
import sys
from itertools import pairwise

import pytest
from reused_server import own_server, reused_server
from server.tokens.clients import client_with
from support import eventually, history, homes, processes_under, refused

from turnkeeper.client import AsyncClient
from turnkeeper.redaction import REDACTED, Redactor
from turnkeeper.sessions.execution import ByteRedactor
from turnkeeper.testing import shell

pytestmark = reused_server

SECRET = "sésame-ouvre-toi"


def test_a_sleeping_session_runs_it_with_its_variables_and_limits_of_access(rig, backend):
    client = rig.client
    session = client.create_session(rig.workspace, env={"WHO": "me"}, secrets={"WORD": SECRET}).id
    script = f"echo $WHO $WORD; cat {rig.data}/server.json 2>/dev/null; echo oops >&2; touch made; exit 7"
    ran = rig.cli("exec", session, "--", "sh", "-c", script)
    assert (ran.returncode, ran.stdout) == (7, f"me {REDACTED}\n") and ran.stderr.endswith("oops\n")
    assert (rig.workspace / "made").exists() and not homes(rig)
    lines = rig.cli("exec", "--json", session, "--", "echo", "é").stdout.splitlines()
    assert {"type": "output", "stream": "stdout", "text": "é\n"} in map(json.loads, lines)
    assert json.loads(lines[-1]) == {"type": "exited", "exit_code": 0}
    assert client.exec(session, ["printf", r"\377\0"]).stdout == b"\xff\0"
    assert client.exec(session, ["no-such-program"]).exit_code == 127
    with refused("command_timeout"):
        client.exec(session, ["sleep", "600"], timeout=0.5)
    assert SECRET not in str(history(client, session))


@own_server
def test_it_reaches_the_agents_server_and_keeps_the_session_awake(rig, model):
    rig.env["TURNKEEPER_SLEEP_AFTER"] = "4"
    client = rig.client
    session = client.create_session(rig.workspace).id
    model.script(shell(f"{sys.executable} -m http.server -b 127.0.0.1 8000", yield_time_ms=250))
    client.run(session, "serve")
    fetch = "sleep 5; until curl -sf http://127.0.0.1:8000/README.md; do sleep 0.1; done"

    async def run():
        async with AsyncClient(environ=rig.env) as other:
            return await other.exec(session, ["sh", "-c", fetch], timeout=60)

    assert asyncio.run(run()).stdout == b"A scratch repository.\n"


@pytest.mark.parametrize("awake", [False, True])
def test_output_streams_and_the_command_ends_when_its_caller_goes(rig, client, session, awake):
    def find_sleepers():
        return [found for found in processes_under(rig.root) if found.info["cmdline"] == ["sleep", "601"]]

    if awake:
        client.run(session, "wake")
    command = rig.command("exec", session, "--", "sh", "-c", "echo begun; sleep 601; true")
    with subprocess.Popen(command, env=rig.env, stdout=subprocess.PIPE) as caller:
        assert caller.stdout.readline() == b"begun\n"
        eventually(find_sleepers)
        caller.kill()
    eventually(lambda: not find_sleepers())
    assert client.run(session, "go on").status == "completed"


@own_server
def test_it_is_for_admins(rig, client):
    member = client_with(rig, client.create_token("ann", repositories=[str(rig.workspace)]).token)
    session = member.create_session(repository=str(rig.workspace)).id
    with refused("forbidden"):
        member.exec(session, ["true"])


def test_a_secret_is_redacted_wherever_the_chunks_are_cut():
    data = b"\xff s\xc3 " + SECRET.encode() * 2 + b" s"
    chance = random.Random(1)
    for _ in range(200):
        stream = ByteRedactor(Redactor([SECRET]))
        cuts = [0, *sorted(chance.sample(range(len(data)), 4)), len(data)]
        fed = b"".join(stream.feed(data[start:end]) for start, end in pairwise(cuts))
        assert fed + stream.feed(b"", final=True) == data.replace(SECRET.encode(), REDACTED.encode())
