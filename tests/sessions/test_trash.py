"""The trash through the server, with the real Codex."""

import json
import os
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from reused_server import own_server, reused_server
from support import eventually, history, refused
from workspace.repos import contents, write

from turnkeeper.client import Client
from turnkeeper.testing import Gate, say, shell

pytestmark = reused_server

MIB = 1 << 20


def run(client, model, session, command):
    model.script(shell(command), say("done"))
    assert client.run(session, "work").status == "completed"


def test_a_removed_worktree_comes_back_and_replaces_nothing_for_good(rig, client, model):
    session = client.create_session(rig.workspace, "task", worktree=True).id
    odd = "\"$(printf 'caf\\351')\""
    run(client, model, session, f"mkdir a; echo key > a/key; chmod 600 a/key; ln -s a link; echo 1 > {odd}")
    with refused("work_unsaved"):
        client.remove_session(session, purge=True)
    removed = rig.cli("rm", "--force", "task")

    (item,) = json.loads(rig.cli("trash", "ls", "--json").stdout)["items"]
    assert item["id"] in removed.stderr and "task" in rig.cli("trash", "ls").stdout
    assert (item["operation"], item["session"], item["bytes"]) == ("rm", session, 7)
    assert item["paths"] == ["a/key", "caf\\xe9", "link"]
    assert "-C" in rig.cli("trash", "restore", item["id"]).stderr

    out, elsewhere = rig.root / "out", rig.root / "elsewhere"
    write(out, {"link": "the user's"})
    elsewhere.mkdir()
    (out / "a").symlink_to(elsewhere)
    assert rig.cli("trash", "restore", item["id"], "-C", "../out").returncode == 0
    assert contents(out) == {
        "a/key": (b"key\n", False),
        os.fsdecode(b"caf\xe9"): (b"1\n", False),
        "link": "a",
    }
    assert (out / "a" / "key").stat().st_mode & 0o777 == 0o600 and not any(elsewhere.iterdir())

    replaced = client.trash().items[0]
    assert (replaced.operation, replaced.paths) == ("restore", ["a", "link"])
    client.restore_from_trash(replaced.id)
    assert (out / "link").read_text() == "the user's"
    assert client.empty_trash(replaced.id).entries == 1 and client.empty_trash().entries == 2
    assert not any((rig.data / "trash").iterdir())
    for unknown in (item["id"], "trash_..", "sessions"):
        with refused("trash_not_found"):
            client.restore_from_trash(unknown)


def test_what_only_the_checkpoints_hold_outlives_the_session_unless_purged(rig, client, model):
    files = {".gitignore": ".env\nbig.db\n", ".env": "A=1", "notes.md": "mine"}
    for purge in (True, False):
        write(rig.workspace, {**files, "big.db": b"x" * 2 * MIB})
        session = client.create_session(rig.workspace).id
        run(client, model, session, "rm .env notes.md big.db")
        notices = {event.data["code"]: event.data["paths"] for event in history(client, session, "notice")}
        assert notices == {"ignored_deleted": [".env"], "files_destroyed": ["big.db"]}
        assert b".env" not in client.patch(session)
        client.remove_session(session, purge=purge)

    (item,) = client.trash().items
    client.restore_from_trash(item.id)
    assert {name: (rig.workspace / name).read_text() for name in files} == files


@own_server
def test_old_entries_go_with_gc(rig, client):
    session = client.create_session(rig.workspace, worktree=True)
    write(Path(session.workspace), {"made.txt": "made"})
    client.remove_session(session.id, force=True)
    assert client.gc().removed == [] and client.trash().items
    rig.kill_server()
    rig.env["TURNKEEPER_TRASH_DAYS"] = "1e-9"
    assert [item.kind for item in rig.client.gc().removed] == ["trash"] and not client.trash().items


@own_server
def test_a_member_has_only_their_own_entries_and_restores_only_into_their_own_session(rig, client, model):
    url = str(rig.workspace)
    tokens = (client.create_token(name, repositories=[url]).token for name in ("ann", "bob"))
    ann, bob = (Client(token=token, environ=rig.env) for token in tokens)
    first, second, bobs = (member.create_session(repository=url).id for member in (ann, ann, bob))
    run(ann, model, first, "echo made > made.txt")
    ann.remove_session(first, force=True)

    (item,) = ann.trash().items
    assert item.paths == ["made.txt"] and str(rig.data) not in item.folder
    assert bob.trash().items == [] and bob.empty_trash().entries == 0
    with refused("trash_not_found"):
        bob.restore_from_trash(item.id, session=bobs)
    with refused("forbidden"):
        ann.restore_from_trash(item.id, directory=rig.root / "anywhere")
    with refused("session_not_found"):
        ann.restore_from_trash(item.id, session=bobs)
    ann.restore_from_trash(item.id, session=second)
    run(ann, model, second, "cat made.txt")
    assert (
        model.requests[-1].tool_outputs[-1].endswith("made\n") and "user restored" in model.requests[-1].text
    )


def test_an_edit_made_while_the_server_was_down_is_not_the_turns_and_a_deletion_is_named(rig, client, model):
    write(rig.workspace, {"notes/old.txt": "deleted by the user"})
    session, gate = client.create_session(rig.workspace).id, Gate()
    model.script(shell("echo made > made.txt"), say(gate, "done"))
    turn = client.send(session, "work")
    gate.wait_until_reached()
    rig.kill_server()
    gate.open()
    rollouts = rig.data / "sessions" / session / "rollouts"
    eventually(lambda: any(b"task_complete" in file.read_bytes() for file in rollouts.rglob("*.jsonl")))
    # File times are coarser than the clock.
    time.sleep(0.02)
    write(rig.workspace, {"README.md": "the user's", "added.txt": "the user's"})
    (rig.workspace / "notes" / "old.txt").unlink()

    assert client.wait(turn).status == "completed"
    notices = [event.data for event in history(client, session) if event.type == "notice"]
    assert [each["paths"] for each in notices if each["code"] == "deletion_in_doubt"] == [["notes/old.txt"]]
    assert [file.path for file in client.undo(session).files] == ["made.txt", "notes/old.txt"]
    assert contents(rig.workspace).keys() == {"README.md", "added.txt", "notes/old.txt"}


@pytest.mark.parametrize(("command", "event"), [("undo", "files.undone"), ("apply", "files.applied")])
def test_a_change_to_the_files_succeeds_while_the_journal_fails(rig, client, model, command, event):
    session = client.create_session(rig.workspace, worktree=command == "apply").id
    run(client, model, session, "echo made > made.txt")
    with closing(sqlite3.connect(rig.data / "turnkeeper.db", timeout=30, isolation_level=None)) as database:
        # Taking the lease makes no event, so the first write to fail is the one after the files changed.
        database.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON batches WHEN NEW.first_seq IS NOT NULL "
            "BEGIN SELECT RAISE(ABORT, 'refused'); END"
        )
        with ThreadPoolExecutor() as pool:
            changing = pool.submit(getattr(client, command), session)
            eventually(
                lambda: changing.done() or "not be written yet" in (rig.data / "server.log").read_text()
            )
            database.execute("DROP TRIGGER refuse")

    assert [file.path for file in changing.result().files] == ["made.txt"]
    assert (rig.workspace / "made.txt").exists() == (command == "apply")
    eventually(lambda: [each.type for each in history(client, session)].count(event) == 1)


@pytest.mark.parametrize("worktree", [False, True])
def test_sessions_store_equal_content_once_and_lose_their_temporary_files(rig, client, model, worktree):
    write(rig.workspace, {f"data/{number}": os.urandom(MIB) for number in range(4)})
    sessions = [client.create_session(rig.workspace, worktree=worktree).id for _ in range(3)]
    for session in sessions:
        run(client, model, session, 'head -c 1000000 /dev/urandom > "$TMPDIR/scratch"')
    assert 4 * MIB < client.disk_use().parts["checkpoints"] < 5 * MIB

    for session in sessions[1:]:
        client.sleep(session)
    assert {item.session_id for item in client.gc().removed if item.kind == "temporary"} == set(sessions[1:])
    run(client, model, sessions[1], 'touch "$TMPDIR/again" && echo made')
    assert (
        model.requests[-1].tool_outputs[-1].endswith("made\n") and "$TMPDIR were" in model.requests[-1].text
    )
    for session in sessions:
        client.remove_session(session)
    assert client.disk_use().parts["trash"] < (5 * MIB if worktree else MIB)


def test_an_output_file_never_replaces_another_for_good(rig, client):
    session = client.create_session(repository=str(rig.workspace)).id
    file = rig.root / "notes.md"
    commands = [
        ("bundle", session),
        ("handoff", "create", session),
        ("handoff", "create", "-C", "."),
        ("replay", session),
    ]
    for number, command in enumerate(commands, 1):
        file.write_text(f"version {number}")
        done = rig.cli(*command, "-o", str(file))
        assert done.returncode == 0 and f"is now {file}.~{number}~" in done.stderr, done.stderr
        assert Path(f"{file}.~{number}~").read_text() == f"version {number}"


def test_the_next_server_takes_back_an_apply_that_was_killed_and_says_so(rig, client):
    names = [f"{number:04}" for number in range(1500)]
    write(rig.workspace, dict.fromkeys(names, "the user's"))
    files, session = contents(rig.workspace), client.create_session(rig.workspace, worktree=True)
    write(Path(session.workspace), dict.fromkeys(names, "the agent's"))
    with subprocess.Popen(rig.command("apply", session.id), env=rig.env, stderr=subprocess.DEVNULL):
        # A reader never finds a file missing meanwhile.
        while (rig.workspace / names[20]).read_text() == "the user's":
            pass
        rig.kill_server()

    assert [event.data["code"] for event in history(client, session.id, "notice")] == ["rolled_back"]
    assert contents(rig.workspace) == files and len(client.apply(session.id).files) == len(names)
