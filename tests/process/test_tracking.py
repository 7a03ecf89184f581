import secrets
import subprocess

import psutil

from turnkeeper.process.tracking import MARKER, end_processes


def test_an_agent_is_asked_to_end_before_what_it_started(monkeypatch):
    name = secrets.token_hex(16)
    script = "for _ in 1 2 3 4 5 6 7 8; do /bin/sleep 600 & echo $!; done; wait"
    asked = []
    terminate = psutil.Process.terminate
    monkeypatch.setattr(psutil.Process, "terminate", lambda self: (asked.append(self.pid), terminate(self)))
    with subprocess.Popen(["/bin/sh", "-c", script], env={MARKER: name}, stdout=subprocess.PIPE) as agent:
        children = [int(agent.stdout.readline()) for _ in range(8)]
        end_processes({name})
    assert asked[0] == agent.pid and sorted(asked[1:]) == sorted(children)
