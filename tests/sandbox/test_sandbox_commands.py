"""Running one command, in a running sandbox or a new one, and the limits."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from sandbox.scratch_host import FORMS, write
from support import eventually, refused

from turnkeeper.sandbox.cgroups import Cgroup, find_delegated_cgroup
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.sandbox.limits import Breach, LimitMonitor, Limits
from turnkeeper.sandbox.spec import Mount

MIB = 1 << 20


def fetch(url):
    return f"{sys.executable} -c 'import urllib.request as u; print(u.urlopen(\"{url}\").read().decode())'"


def count_sleepers(sandbox):
    count = 0
    for path in sandbox.list_processes():
        with suppress(FileNotFoundError, ProcessLookupError):
            count += (path / "comm").read_text() == "sleep\n"
    return count


@pytest.mark.parametrize("form", FORMS)
def test_two_sandboxes_serve_on_one_port_and_each_reaches_only_its_own(host, form, origin):
    port = origin.server_port
    for name in ("a", "b"):
        folder = write(host.workspace / name / "who", name).parent
        lent = Mount(folder, folder, "overlay")
        server = f"{sys.executable} -m http.server -b 127.0.0.1 {port} & cat"
        sandbox = host.start(host.spec(form, cwd=folder, mounts=(lent,)), ["/bin/sh", "-c", server])
        answer = eventually(lambda box=sandbox: host.enter(box, fetch(f"http://127.0.0.1:{port}/who")).out)
        assert answer == f"{name}\n"
    assert not origin.seen


def test_with_the_network_the_hosts_loopback_is_reachable(host, origin):
    script = fetch(f"http://127.0.0.1:{origin.server_port}/x")
    assert "refused" in host.run(host.spec(), script).err
    assert host.enter(host.start(host.spec(network=True)), script).out == "served /x\n"


@pytest.mark.parametrize("form", FORMS)
def test_an_entered_command_has_no_more_rights_than_the_agents(host, form):
    other = write(host.home / "other/file", "old")
    sandbox = host.start(host.spec(form))
    script = f"echo new > {other}; grep -E 'CapPrm|CapEff|NoNewPrivs' /proc/self/status; ls /proc/self/fd"
    words = host.enter(sandbox, script).out.split()
    assert words == ["CapPrm:", "0" * 16, "CapEff:", "0" * 16, "NoNewPrivs:", "1", "0", "1", "2", "3"]
    assert other.read_text() == "old"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo a; echo b >&2; exit 3", (3, "a\n", "b\n")),
        ("kill -9 $$", (137, "", "")),
        ("yes | head -1", (0, "y\n", "")),
    ],
)
def test_exit_codes_and_both_streams_come_back(host, script, expected):
    for result in (host.run(host.spec(), script), host.enter(host.start(host.spec()), script)):
        assert (result.code, result.out, result.err) == expected


@pytest.mark.parametrize("form", ["alone", "nested"])
def test_the_time_limit_ends_the_command_and_its_children_but_not_the_sandbox(host, form):
    sandbox = host.start(host.spec(form))
    assert host.enter(sandbox, "sleep 600 &").code == 0
    assert host.enter(sandbox, "(sleep 600 &); setsid sleep 600 & sleep 600", timeout=2).code is None
    eventually(lambda: count_sleepers(sandbox) == 1)


def test_a_new_sandbox_leaves_nothing_behind(host):
    def survivors():
        return [
            p
            for p in psutil.process_iter(["environ"])
            if (p.info["environ"] or {}).get("HOME") == str(host.home)
        ]

    assert host.run(host.spec(), "setsid sleep 600 &").code == 0
    assert host.run(host.spec(), "setsid sleep 600 & sleep 600", timeout=1).code is None
    eventually(lambda: not survivors())
    assert Sandbox.list_in(host.sandboxes) == []


def test_a_sandbox_that_cannot_start_or_has_ended_says_so(host):
    with refused("sandbox_unavailable") as caught:
        host.run(host.spec(mounts=(Mount(host.root / "missing", Path("/tmp/m"), "read"),)), "true")
    assert "missing" in str(caught.value)
    sandbox = host.start(host.spec())
    sandbox.kill()
    host.processes[sandbox].wait()
    assert sandbox.find_init() is None
    with refused("sandbox_unavailable"):
        host.enter(sandbox, "true")


def test_a_reused_pid_is_not_taken_for_the_sandbox(host):
    running = host.start(host.spec())
    stale = Sandbox(
        write(host.sandboxes / "stale/info.json", (running.folder / "info.json").read_text()).parent
    )
    stale.remove()
    assert host.enter(running, "true").code == 0


GREEDY = {
    "heap": (
        f"{sys.executable} -c 'import time; a = b\"x\" * (120 << 20); time.sleep(600)' &",
        Breach("memory", 100 * MIB),
    ),
    "shm": ("head -c 120M /dev/zero > /dev/shm/big", Breach("memory", 100 * MIB)),
    "processes": ("for n in $(seq 30); do (setsid sleep 600 &); done", Breach("processes", 20)),
    "disk": ("head -c 6M /dev/zero | tee /tmp/big > big", Breach("disk", 10 * MIB)),
}


@pytest.mark.parametrize("name", GREEDY)
def test_polling_finds_the_sandbox_that_passes_a_limit(host, name):
    script, expected = GREEDY[name]
    limits = Limits(memory=100 * MIB, processes=20, disk=10 * MIB)
    spec = host.spec()
    greedy = host.start(spec)
    modest = host.start(host.spec(storage=host.data / "modest"))
    monitor = LimitMonitor(greedy, limits, [spec.storage, host.workspace])
    assert monitor.check() is None
    host.enter(greedy, script)
    assert eventually(monitor.check) == expected
    assert f"max_{expected.resource}" in str(expected)
    assert LimitMonitor(modest, limits, [host.data / "modest"]).check() is None


def test_memory_that_forked_processes_share_counts_once(host):
    sandbox = host.start(host.spec())
    program = 'import os, time; a = b"x" * (50 << 20); os.fork(); os.fork(); '
    program += "os.mkdir(str(os.getpid())); time.sleep(600)"
    host.enter(sandbox, f"{sys.executable} -c '{program}' &")
    eventually(lambda: len(os.listdir(host.workspace)) == 4)
    assert LimitMonitor(sandbox, Limits(memory=120 * MIB), []).check() is None


def test_a_delegated_cgroup_gets_the_limits_and_reports_a_breach(host):
    """Plain folders stand in for the kernel's, which a test may not change."""
    root = host.root / "cgroup"
    service = write(root / "system.slice/turnkeeper.service/cgroup.procs").parent
    membership = write(host.root / "membership", "0::/system.slice/turnkeeper.service/server\n")
    assert find_delegated_cgroup(root, membership) is None
    os.setxattr(service, "user.delegate", b"1")
    assert find_delegated_cgroup(root, membership) == service

    cgroup = Cgroup.create(service, "a", memory=MIB, processes=None)
    assert [(cgroup.folder / name).read_text() for name in ("memory.max", "pids.max")] == [str(MIB), "max"]
    sandbox = host.start(host.spec(), cgroup=cgroup)
    assert (cgroup.folder / "cgroup.procs").read_text() == "0\n"
    monitor = LimitMonitor(sandbox, Limits(memory=MIB), [])
    write(cgroup.folder / "memory.events", "max 4\noom_kill 0\n")
    assert monitor.check() is None
    write(cgroup.folder / "memory.events", "max 9\noom_kill 1\n")
    assert monitor.check() == Breach("memory", MIB)
