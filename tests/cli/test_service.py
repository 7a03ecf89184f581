import json
import plistlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from cli.service_manager import replace_service_manager
from support import eventually, need

from turnkeeper.cli.user_service import plan_service
from turnkeeper.settings import load_settings


@pytest.fixture
def manager(rig):
    return replace_service_manager(rig)


def test_the_installed_service_serves_with_the_shells_key_which_its_unit_lacks(rig, manager):
    earlier = rig.client.endpoint.local.ensure()
    installed = json.loads(rig.cli("service", "install", "--json").stdout)
    unit = Path(installed["path"])
    assert unit.parent == rig.home / ".config/systemd/user"
    assert f"systemctl --user enable {unit.name}" in manager.read_text()
    assert rig.env["SCRIPTED_API_KEY"] not in unit.read_text()
    assert (rig.data / "service.json").stat().st_mode & 0o077 == 0

    server = rig.client.endpoint.local.running()
    assert installed["url"] == server.url
    assert server.pid != earlier.pid
    assert psutil.Process(server.pid).environ()["SCRIPTED_API_KEY"] == rig.env["SCRIPTED_API_KEY"]

    assert rig.cli("service", "uninstall").returncode == 0
    assert f"disable --now {unit.name}" in manager.read_text()
    assert not unit.exists()
    assert not (rig.data / "service.json").exists()


def test_a_step_that_fails_is_named_with_those_that_remain(rig, manager):
    manager.with_name("failing").write_text("loginctl")
    done = rig.cli("service", "install")
    assert done.returncode == 1
    assert "To finish, run: loginctl enable-linger" in done.stderr
    # The steps before it took effect.
    eventually(rig.client.endpoint.local.running)


def test_a_service_whose_server_does_not_start_is_an_error(rig, manager):
    impatient = "from turnkeeper.cli import main, user_service; user_service.START_PATIENCE = 1; main.main()"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        rig.configure(port=taken.getsockname()[1])
        command = [sys.executable, "-c", impatient, "service", "install"]
        done = subprocess.run(command, env=rig.env, capture_output=True, text=True)
        eventually(lambda: "Cannot listen" in manager.with_name("journal").read_text())
    assert done.returncode == 1
    assert "To see why: journalctl --user -u turnkeeper" in done.stderr


def test_systemd_reads_an_odd_data_folder_as_one_word_and_launchd_gets_the_same(tmp_path):
    analyze = need(shutil.which("systemd-analyze"), "systemd is not installed")
    settings = load_settings({"TURNKEEPER_HOME": str(tmp_path / 'my "data" 100%h\nü\\')})
    service = plan_service(settings, {"XDG_CONFIG_HOME": str(tmp_path)}, "linux")
    (unit := tmp_path / service.path.name).write_bytes(service.content)
    environment = {"SYSTEMD_LOG_LEVEL": "debug", "LANG": "C.UTF-8"}
    done = subprocess.run([analyze, "verify", unit], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f'service run "{tmp_path}/my \\"data\\" 100%h\\nü\\\\"' in done.stdout

    job = plistlib.loads(plan_service(settings, {}, "darwin").content)
    assert job["ProgramArguments"][-3:] == ["service", "run", str(settings.home)]
    assert job["AbandonProcessGroup"]
