import subprocess

from support import eventually, processes_under


def test_stopping_the_server_ends_a_check_and_leaves_no_file(rig, client, session, tmp_path):
    file = tmp_path / "work.zip"
    command = rig.command("handoff", "create", session, "-o", str(file), "--check", "touch began; sleep 170")
    with subprocess.Popen(command, env=rig.env, stderr=subprocess.DEVNULL) as creating:
        eventually((rig.workspace / "began").exists)
        client.stop_server()
    assert creating.returncode == 1 and not file.exists()
    eventually(lambda: not processes_under(rig.root))
    assert not list((rig.data / "handoffs").iterdir())
