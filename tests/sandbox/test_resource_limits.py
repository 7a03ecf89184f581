"""`max_memory`, `max_processes` and `max_disk`, wherever a session's commands run."""

import shutil
import sys

import pytest
from support import eventually, history, homes, outputs, refused, until

from turnkeeper.api.sizes import to_bytes
from turnkeeper.sandbox import disk
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.testing import shell

MIB = 1 << 20
HOARD = f"{sys.executable} -c 'import time; held = b\"x\" * (300 << 20); time.sleep(600)'"
MULTIPLY = "for n in $(seq 200); do sleep 600 & done; wait"
FILL = "head -c 30M /dev/zero > /tmp/large"


def test_sizes():
    assert list(map(to_bytes, [5, "5", "2k", "1.5 GiB", "3MB"])) == [5, 5, 2048, 1536 * MIB, 3 * MIB]


def test_each_limit_ends_the_turn_by_name_and_the_next_turn_can_clean_up(rig, client, model):
    session = client.create_session(rig.workspace, max_memory="200M", max_processes=150, max_disk="10M").id
    for limit, command in (("max_memory", HOARD), ("max_processes", MULTIPLY), ("max_disk", FILL)):
        model.script(shell(command, yield_time_ms=30_000))
        ended = client.run(session, "go")
        assert (ended.status, ended.error.code) == ("failed", "resource_limit")
        assert limit in ended.error.detail and not homes(rig)
    assert outputs(client, model, session, "sleep 1; rm /tmp/large && echo clean") == ["clean\n"]
    assert "went past max_disk" in model.requests[-1].text


def test_the_servers_limit_holds_between_turns_after_a_crash_and_for_exec_and_set_up(rig, model):
    rig.env["TURNKEEPER_MAX_MEMORY"] = "200M"
    client = rig.client
    session = client.create_session(rig.workspace).id
    model.script(shell(f"until [ -e now ]; do sleep 0.05; done; {HOARD}", yield_time_ms=250))
    assert client.run(session, "go").status == "completed"
    rig.kill_server()
    (rig.workspace / "now").touch()
    eventually(lambda: client.session(session).state == "asleep")
    assert "resource_limit" in [event.data["code"] for event in history(client, session, "notice")]

    with refused("resource_limit"):
        client.exec(session, ["sh", "-c", HOARD])
    client.run(session, "wake")
    with refused("resource_limit"):
        client.exec(session, ["sh", "-c", HOARD])
    with refused("resource_limit"):
        client.create_session(rig.workspace, worktree=True, setup=HOARD)


def test_a_limit_holds_while_the_server_is_down(rig, client, model):
    session = client.create_session(rig.workspace, max_memory="200M", network=True).id
    model.script(shell(f"until [ -e now ]; do sleep 0.05; done; {HOARD}", yield_time_ms=30_000))
    until(client, turn := client.send(session, "go"), "tool.started")
    (sandbox,) = Sandbox.list_in(rig.data / "sandboxes")
    rig.kill_server()
    (rig.workspace / "now").touch()
    eventually(lambda: sandbox.find_init() is None)
    ended = client.wait(turn)
    assert (ended.status, ended.error.code) == ("failed", "resource_limit")


def test_folders_are_measured_only_when_the_disk_has_lost_enough(tmp_path):
    meter = disk.DiskMeter([tmp_path], MIB, None)
    assert not meter.is_over(100 * MIB, measure=False)
    (tmp_path / "large").write_bytes(b"x" * 2 * MIB)
    assert not meter.is_over(100 * MIB - 4096, measure=False)
    assert eventually(lambda: meter.is_over(98 * MIB, measure=False), timeout=30)


@pytest.mark.parametrize(("free", "written", "expected"), [(50, 900, False), (1, 0.5, False), (1, 2, True)])
def test_only_a_sandbox_that_writes_is_blamed_for_a_full_disk(monkeypatch, tmp_path, free, written, expected):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (100 << 30, 0, free << 30))
    counts = iter([7 << 30, (7 + written) * (1 << 30)])
    guard = disk.SpaceGuard(tmp_path, lambda: next(counts))
    assert [guard.is_filling(), guard.is_filling()] == [False, expected]
