import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from stored import journal, query
from support import codex_processes, eventually, history, homes, refused

from turnkeeper.cleanup.usage import measure
from turnkeeper.process.tracking import MARKER
from turnkeeper.testing import Gate, say, shell

MIB = 1 << 20
A_MOMENT = str(0.001 / 86400)


def fill(path, size=10):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(size))
    return path


def age(*paths):
    for path in paths:
        os.utime(path, (0, 0), follow_symlinks=False)


@contextmanager
def sleeper(cwd=None, **env):
    command = [sys.executable, "-S", "-c", "input('>')"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=cwd, env=env) as child:
        try:
            # For a moment after `exec`, a process shows no environment.
            child.stdout.read(1)
            yield child
        finally:
            child.kill()


def worktree(rig, client, name):
    session = client.create_session(rig.workspace, name, worktree=True)
    return session.id, Path(session.workspace)


def kinds(items, session):
    return sorted(item.kind for item in items if item.session_id == session)


@pytest.fixture
def ignoring(rig):
    (rig.workspace / ".gitignore").write_text("node_modules\n.venv/\ntarget/\n*.db\n")
    fill(rig.workspace / "app" / "target" / "tracked.c")
    rig.git("add", "--force", ".")
    rig.git("commit", "-qm", "Ignore")


def test_a_size_is_what_removing_would_free(tmp_path):
    outside, inside = fill(tmp_path / "outside" / "big", 4 * MIB), fill(tmp_path / "in" / "own", MIB)
    (inside.parent / "link").symlink_to(outside.parent)
    (inside.parent / "loop").symlink_to(inside.parent)
    os.link(outside, inside.parent / "shared")
    os.link(inside, inside.parent / "twice")
    with (inside.parent / "sparse").open("wb") as file:
        file.truncate(64 * MIB)
    assert MIB <= measure(inside.parent) < 1.1 * MIB
    assert measure(inside.parent / "link") < MIB and measure(tmp_path / "gone") == 0


def test_orphan_homes_and_strays_go_while_spares_sessions_and_strangers_stay(rig, client, model):
    rig.env["TURNKEEPER_SPARES"] = "1"
    client, gate = rig.client, Gate()
    model.script(say(gate, "done"))
    turn = client.send(client.create_session(rig.workspace).id, "wait")
    gate.wait_until_reached()
    eventually(lambda: len(codex_processes(rig)) == 2)
    # The turn's Codex is now one that the server adopted, and did not start.
    earlier = set(homes(rig))
    rig.kill_server()
    client.sessions()
    eventually(lambda: set(homes(rig)) - earlier and len(homes(rig)) == len(codex_processes(rig)) == 2)
    live = homes(rig)

    orphan, new = rig.data / "homes" / ("a" * 32), rig.data / "homes" / ("b" * 32)
    precious = fill(rig.root / "mine" / "precious", 4 * MIB)
    fill(orphan / "stdout", MIB)
    new.mkdir()
    (orphan / "link").symlink_to(precious.parent)
    half_made, lost, young = (rig.data / "sessions" / name for name in ("ses_half", "ses_lost", "ses_young"))
    for path in (half_made / "vault" / "options", lost / "rollouts" / "rollout.jsonl", young / "file"):
        fill(path)
    (rig.data / "sessions" / "ses_link").symlink_to(precious.parent)
    age(*live, orphan, half_made, lost, rig.data / "sessions" / "ses_link")
    age(fill(rig.data / "handoffs" / "hof_old" / "upload").parent)
    upload = fill(rig.data / "handoffs" / "hof_new" / "upload")
    terminal = young / "terminal" / "homes" / ("e" * 32)
    terminal.mkdir(parents=True)
    with (
        sleeper(**{MARKER: orphan.name}) as in_orphan,
        sleeper(**{MARKER: "c" * 32, "TMPDIR": str(young / "tmp")}) as homeless,
        sleeper(**{MARKER: "d" * 32, "TMPDIR": str(rig.root / "other/sessions/ses_1/tmp")}) as stranger,
        sleeper(**{MARKER: terminal.name, "CODEX_HOME": str(terminal / "codex")}) as opened,
    ):
        (finding,) = client.doctor(checks=["processes"]).findings
        assert finding.summary == f"Stray processes: {sorted([in_orphan.pid, homeless.pid])}"
        dry = rig.cli("gc", "--dry-run")
        assert "Would free 1.0 MiB." in dry.stdout and orphan.exists() and homeless.poll() is None
        done = client.gc()
        assert [item.kind for item in done.removed] == ["home", "processes", "handoff", "session_folder"]
        assert in_orphan.wait() and homeless.wait() and stranger.poll() is opened.poll() is None

    assert [kept.path for kept in done.kept] == [str(lost)]
    assert homes(rig) == sorted([*live, new]) and not half_made.exists()
    assert precious.exists() and young.exists() and upload.exists()
    gate.open()
    assert client.wait(turn).reply == "done"


def test_only_ignored_caches_of_idle_worktrees_go_and_the_thread_is_told(rig, client, model, ignoring):
    (idle, here), (running, there) = worktree(rig, client, "idle"), worktree(rig, client, "running")
    client.create_session(rig.workspace, "in-place")
    precious = fill(rig.root / "mine" / "node_modules" / "precious")
    going = [fill(here / name, MIB) for name in ("node_modules/a/node_modules/b", "app/.venv/lib")]
    staying = [
        fill(root / name)
        for root, names in {
            here: (
                "venv/not-ignored.py",
                "data.db",
                "target/mine.csv",
                "app/target/built.o",
                ".venv/src/lib/.git/HEAD",
            ),
            there: ("node_modules/a",),
            rig.workspace: ("node_modules/a",),
        }.items()
        for name in names
    ]
    (here / "node_modules" / "out").symlink_to(precious.parent)
    (here / "app" / "node_modules").symlink_to(precious.parent)
    (here / "linked").symlink_to(precious.parent.parent)
    model.script(say(gate := Gate(), "ok"))
    turn = client.send(running, "work")
    gate.wait_until_reached()

    assert client.gc(idle=3600).removed == []
    with sleeper(cwd=here / "app") as user:
        assert [kept.reason for kept in client.gc().kept] == [f"Process {user.pid} is working in the folder."]
    before = journal(rig, idle)
    planned = client.gc(dry_run=True)
    assert all(path.exists() for path in going) and journal(rig, idle) == before
    assert client.disk_use().parts["worktrees"] > 2 * MIB
    done = client.gc()

    assert done.removed == planned.removed and 2 * MIB < done.bytes < 2.1 * MIB
    assert [item.path for item in done.removed] == [str(here / "app/.venv"), str(here / "node_modules")]
    assert not any(path.exists() for path in going) and client.disk_use().parts["worktrees"] < MIB
    assert all(path.exists() for path in (*staying, precious, here / "app/target/tracked.c"))
    gate.open()
    assert client.wait(turn).status == client.run(idle, "go on").status == "completed"
    assert "app/.venv, node_modules" in model.requests[-1].text


def test_a_closed_session_loses_its_worktree_only_once_the_work_is_saved(rig, client, model, ignoring):
    (session, root), in_place = worktree(rig, client, "fix"), client.create_session(rig.workspace).id
    model.script(shell("echo fixed > fix.txt; mkdir node_modules; touch node_modules/a"), say("done"))
    for each in (session, in_place):
        client.run(each, "fix it")
        client.close_session(each)
    events = history(client, session)

    planned, first = client.gc(dry_run=True), client.gc()
    assert kinds(first.removed, session) == ["regenerable", "temporary"]
    assert kinds(first.removed, in_place) == ["checkpoints", "temporary"]
    assert kinds(first.removed, None) == ["checkpoints"] and not any((rig.data / "seeds").iterdir())
    assert [item.path for item in planned.removed] == [item.path for item in first.removed]
    (kept,) = first.kept
    assert "fix.txt" in kept.reason and not kept.failed and (root / "fix.txt").exists()

    client.apply(session)
    done = rig.cli("gc", "--json")
    assert [item["kind"] for item in json.loads(done.stdout)["removed"]] == ["worktree", "checkpoints"]
    assert not root.exists() and (rig.workspace / "fix.txt").read_text() == "fixed\n"
    assert "turnkeeper" not in rig.git("branch") and len(rig.git("worktree", "list").splitlines()) == 1
    assert history(client, session)[: len(events)] == events
    assert client.gc().removed == []
    assert client.run(client.fork(session).id, "again").status == "completed"
    assert "fix it" in model.requests[-1].text


def test_the_server_applies_a_retention_that_spares_unsaved_and_unpublished_sessions(rig, client):
    old = client.create_session(rig.workspace, instructions=os.urandom(MIB // 4).hex()).id
    (unsaved, root), unpublished = worktree(rig, client, "unsaved"), client.create_session(rig.workspace).id
    fill(root / "only-here")
    query(rig, "INSERT INTO outbox VALUES (?, 0, NULL, 0)", unpublished)
    assert client.gc().removed == []
    rig.kill_server()
    ((pages,),) = query(rig, "PRAGMA page_count")

    rig.env |= {"TURNKEEPER_RETENTION_DAYS": A_MOMENT, "TURNKEEPER_GC_INTERVAL": "0.3"}
    client = rig.client
    eventually(lambda: old not in [session.id for session in client.sessions().items])
    with refused("session_not_found"):
        client.session(old)
    reasons = {kept.session_id: kept.reason for kept in client.gc().kept}
    assert "only-here" in reasons[unsaved] and "Kafka" in reasons[unpublished]
    assert [session.state for session in client.sessions().items] == ["asleep"] * 2
    assert query(rig, "PRAGMA page_count")[0][0] < pages - 100 and query(rig, "PRAGMA freelist_count") == [
        (0,)
    ]
