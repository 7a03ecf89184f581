import json
import plistlib
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from support import eventually, need

from turnkeeper.cli.user_service import plan_service
from turnkeeper.settings import load_settings


@pytest.fixture
def manager(rig):
    """Stands in for systemd's commands, which would act on this machine. Returns the log of their calls."""
    (folder := rig.root / "bin").mkdir()
    for name in ("systemctl", "loginctl"):
        script = f'#!/bin/sh\necho {name} "$@" >>{folder}/log\n! grep -qs {name} {folder}/failing\n'
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    rig.env["PATH"] = f"{folder}:{rig.env['PATH']}"
    return folder / "log"


def test_the_installed_service_serves_with_the_shells_key_which_its_unit_lacks(rig, manager):
    unit = Path(json.loads(rig.cli("service", "install", "--json").stdout)["path"])
    assert unit.parent == rig.home / ".config/systemd/user"
    assert f"systemctl --user enable {unit.name}" in manager.read_text()
    assert rig.env["SCRIPTED_API_KEY"] not in unit.read_text()
    assert (rig.data / "service.json").stat().st_mode & 0o077 == 0

    (line,) = (line for line in unit.read_text().splitlines() if line.startswith("ExecStart="))
    bare = {name: rig.env[name] for name in ("HOME", "PYTHONPATH") if name in rig.env}
    with subprocess.Popen(f"exec {line.partition('=')[2]}", shell=True, env=bare) as server:
        eventually(rig.client.endpoint.local.running)
        environment = psutil.Process(server.pid).environ()
        rig.client.stop_server()
    assert environment["SCRIPTED_API_KEY"] == rig.env["SCRIPTED_API_KEY"]
    assert server.returncode == 0

    assert rig.cli("service", "uninstall").returncode == 0
    assert f"disable --now {unit.name}" in manager.read_text()
    assert not unit.exists()
    assert not (rig.data / "service.json").exists()


def test_a_step_that_fails_is_named_with_those_that_remain(rig, manager):
    manager.with_name("failing").write_text("loginctl")
    done = rig.cli("service", "install")
    assert done.returncode == 1
    assert "To finish, run: loginctl enable-linger" in done.stderr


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
