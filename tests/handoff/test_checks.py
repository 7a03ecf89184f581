import subprocess

from support import eventually, patch_server, processes_under

# The check's thread is still at work in the folder well after its command was ended.
SLOW_TO_FINISH = """
import time
from turnkeeper.handoff import checks

stop = checks.stop_gateway

def stop_late(sandboxes):
    time.sleep(0.5)
    sandboxes.mkdir(parents=True, exist_ok=True)
    stop(sandboxes)

checks.stop_gateway = stop_late
"""


def test_stopping_the_server_ends_a_check_and_leaves_no_file(rig, client, tmp_path):
    patch_server(rig, SLOW_TO_FINISH)
    session = client.create_session(rig.workspace).id
    file = tmp_path / "work.zip"
    command = rig.command("handoff", "create", session, "-o", str(file), "--check", "touch began; sleep 170")
    with subprocess.Popen(command, env=rig.env, stderr=subprocess.DEVNULL) as creating:
        eventually((rig.workspace / "began").exists)
        client.stop_server()
    assert creating.returncode == 1 and not file.exists()
    eventually(lambda: not processes_under(rig.root))
    assert not list((rig.data / "handoffs").iterdir())
