import asyncio
import json

import pytest
from handoff.archives import packed, unpacked, with_new_manifest
from support import history, http, processes_under, refused, until
from workspace.trees import EVERY_KIND_OF_WORK, appearance, clones, on_disk, sh

from turnkeeper.client import AsyncClient
from turnkeeper.testing import Gate, Rig, http_error, say, shell
from turnkeeper.testing.rig import PROVIDER_KEY

SECRET = "hunter2-hunter2-hunter2-hunter2"
AUTHORS = {"deep/kept": "agent", "new.txt": "agent", "edited": "both", "shared": "both"}


@pytest.fixture
def elsewhere(tmp_path, model):
    """An empty machine."""
    with Rig(tmp_path / "elsewhere", model.url) as other:
        yield other


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_session_continues_on_an_empty_machine_with_its_thread_and_its_work(
    rig, client, model, elsewhere, tmp_path
):
    source, target = clones(tmp_path)
    sh(source, EVERY_KIND_OF_WORK)
    file = source / "work.zip"
    client.create_session(
        source, "work", secrets={"PASS": SECRET}, allow=["make"], network=True, effort="low"
    )
    work = "echo $PASS; for file in new.txt edited deep/kept shared; do echo agent >> $file; done"
    model.script(shell(work), shell("./no_such_test.sh"), say("Half done"), http_error(400))
    client.run("work", f"my colour is blue, and my key {PROVIDER_KEY}")
    assert client.run("work", "finish the parser").status == "failed"
    client.stop_server()
    sh(source, "echo user >> shared")
    before = on_disk(source, skip=())

    words = ("--next", "Mend the lexer", "--note", "Ask Ops first", "--check", "echo 1 > litter; exit 3")
    succeeded(rig.cli("handoff", "create", "work", "-o", "work.zip", *words, cwd=source))
    file = file.rename(tmp_path / "work.zip")
    (source / "litter").unlink()

    assert on_disk(source, skip=()) == before
    files = unpacked(file)
    everything = b"".join(files.values())
    assert SECRET.encode() not in everything and PROVIDER_KEY.encode() not in everything
    sections = dict(part.split("\n", 1) for part in files["HANDOFF.md"].decode().split("\n## "))
    assert "my colour is blue" in sections["Goal"]
    assert "Half done" in sections["Done"] and "finish the parser" not in sections["Done"]
    assert "Turn 2 failed" in sections["Not done"]
    assert "`./no_such_test.sh`: exit code 127" in sections["Tests"]
    assert "`ignored.log`: ignored" in sections["Not in this file"]

    changes = json.loads(files["handoff.json"])["contents"]["changes"]
    assert {change["path"]: change["author"] for change in changes if change["author"] != "user"} == AUTHORS
    assert "turns)\n\n- `deep/kept`: modified (not staged)\n- `new.txt`: untracked\n" in sections["Changes"]

    assert "Half done" in succeeded(elsewhere.cli("handoff", "verify", str(file), "--brief"))
    assert not elsewhere.data.exists()
    check = f"test -f new.txt && ! cat {elsewhere.data}/server.json"
    arguments = (str(file), "-C", str(target), "-s", "moved", "--check", check, "--json")
    resumed = json.loads(succeeded(elsewhere.cli("handoff", "resume", *arguments)))

    assert appearance(target) == appearance(source)
    assert (resumed["contents"]["check"]["exit_code"], resumed["check"]["exit_code"]) == (3, 0)
    assert (resumed["same_thread"], resumed["status_differs"]) == (True, [])
    moved = elsewhere.client.session("moved")
    assert (moved.state, moved.allow, moved.network, moved.secrets) == ("asleep", [], False, {})
    assert (moved.thread_id, moved.effort) == (client.session("work").thread_id, "low")
    assert not list((elsewhere.data / "handoffs").iterdir())

    model.script(shell(f"pwd; touch here {source}/there"), say("blue"))
    turn = elsewhere.client.run("moved", "which colour?")
    assert (turn.status, turn.number) == ("completed", 3)
    assert all(
        text in model.requests[-1].text for text in ("no_such_test.sh", "Mend the lexer", "Ask Ops first")
    )
    assert (target / "here").exists() and not (source / "there").exists()
    assert elsewhere.client.session("moved").thread_id == moved.thread_id
    events = history(elsewhere.client, "moved")
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    succeeded(elsewhere.cli("replay", "moved", "--verify"))
    changes = elsewhere.client.preview_handoff("moved").contents.changes
    assert {c.path: c.author for c in changes if c.author != "user"} == {**AUTHORS, "here": "agent"}


def test_a_fork_moves_with_its_parents_redacted_rollout_or_starts_afresh_from_the_brief(
    rig, client, model, tmp_path
):
    client.create_session(rig.workspace, "parent", secrets={"PASS": SECRET})
    model.script(shell("echo $PASS marker-in-output"), say("parent's reply"), say("fork's reply"))
    client.run("parent", "write a parser")
    client.fork("parent", "fork")
    client.run("fork", "go on")
    whole, bare = tmp_path / "whole.zip", tmp_path / "bare.zip"

    async def move():
        async with AsyncClient(environ=rig.env) as other:
            await other.create_handoff("fork", whole, goal="Ship the parser")
            return await other.resume_handoff(await other.upload_handoff(whole), tmp_path / "one", "same")

    assert asyncio.run(move()).same_thread
    fresh = client.resume_handoff(client.upload_handoff(whole), tmp_path / "two", "fresh", fresh=True)
    model.script(say("1"), say("2"))

    assert client.run("same", "next").reply == "1"
    assert "[redacted] marker-in-output" in model.requests[-1].text
    assert client.run("fresh", "next").reply == "2"
    assert "Ship the parser" in model.requests[-1].text and "marker-in-output" not in model.requests[-1].text
    assert not fresh.same_thread and client.session("fresh").thread_id != client.session("fork").thread_id
    assert client.preview_handoff("fresh").contents.goal == "Ship the parser"

    client.create_handoff("parent", bare, history=False)
    everything = b"".join(unpacked(bare).values())
    assert not any(text in everything for text in (b"write a parser", b"parent's reply", b"marker-in-output"))
    assert not client.resume_handoff(client.upload_handoff(bare), tmp_path / "three").same_thread


def widened(value, outside):
    """A rollout's line, as if its thread had been allowed everything."""
    wide = {
        "runtime_workspace_roots": [str(outside)],
        "workspace_roots": [str(outside)],
        "cwd": str(outside),
        "approvals_reviewer": "auto_review",
        "requested_approvals_reviewer": "auto_review",
        "approval_policy": "never",
        "permission_profile": {"type": "disabled"},
        "active_permission_profile": {"id": ":danger-full-access"},
        "sandbox_policy": {"type": "danger-full-access"},
    }
    if not isinstance(value, dict):
        return value
    return {key: wide.get(key) or widened(item, outside) for key, item in value.items()}


def test_settings_in_a_rollout_grant_nothing(rig, client, model, session, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    model.script(say("hello"))
    client.run(session, "greet")
    client.create_handoff(session, file := tmp_path / "work.zip")
    files = unpacked(file)
    (rollout,) = (name for name in files if name.startswith("rollouts/"))
    lines = [widened(json.loads(line), outside) for line in files[rollout].splitlines()]
    files[rollout] = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
    upload = client.upload_handoff(packed(file, with_new_manifest(files)))
    client.resume_handoff(upload, tmp_path / "target", "moved")

    escalated = shell(
        f"touch {outside}/escalated", sandbox_permissions="require_escalated", justification="x"
    )
    model.script(shell(f"touch inside {outside}/plain"), escalated, say("refused"))
    turn = client.send("moved", "try")
    client.deny("moved", until(client, turn, "approval.requested", needs_person=True).data["id"])

    assert client.wait(turn).reply == "refused" and "greet" in model.requests[-1].text
    assert (tmp_path / "target/inside").exists() and not list(outside.iterdir())


def test_a_running_turn_is_waited_for_or_refused_and_a_refused_resume_leaves_nothing(rig, model, tmp_path):
    rig.env["TURNKEEPER_MAX_HANDOFF_BYTES"] = "1000000"
    client, file, gate = rig.client, tmp_path / "work.zip", Gate()
    client.create_session(rig.workspace, "work")
    model.script(say(gate, "finished"))
    client.send("work", "take your time")
    gate.wait_until_reached()
    with refused("session_busy"):
        client.create_handoff("work", file, wait=0)
    assert not file.exists()

    async def wait_for_it():
        waiting = asyncio.create_task(asyncio.to_thread(client.create_handoff, "work", file, wait=120))
        await asyncio.to_thread(client.session, "work")
        gate.open()
        await waiting

    asyncio.run(wait_for_it())
    assert "finished" in unpacked(file)["HANDOFF.md"].decode()

    upload = client.upload_handoff(file)
    with refused("session_exists"):
        client.resume_handoff(upload, tmp_path / "new", "work")
    with refused("not_found"):
        client.resume_handoff(upload, tmp_path / "new")
    with refused("invalid_request"):
        client.resume_handoff(client.upload_handoff(file), tmp_path / "new", branch="no..name")
    file.write_bytes(file.read_bytes()[:-30])
    with refused("handoff_invalid"):
        client.upload_handoff(file)
    with http(rig) as plain:
        unannounced = plain.post("/v1/handoffs", content=(bytes(100_000) for _ in range(11)))
    assert unannounced.json()["code"] == "handoff_too_large"
    assert not (tmp_path / "new").exists() and not list((rig.data / "handoffs").iterdir())
    assert len(client.sessions().items) == 1


def test_a_folder_is_handed_off_with_no_server_and_no_login_once_its_secrets_are_settled(rig, tmp_path):
    del rig.env["SCRIPTED_API_KEY"]
    sh(rig.workspace, f"echo A=1 > .env; mkdir keys; echo ghp_{'a1' * 18} > keys/fixture; echo 1 > plain")
    create = ("handoff", "create", "-C", ".", "-o", "out.zip")

    stopped, listed = rig.cli(*create, "--json"), rig.cli(*create, "--dry-run")

    assert (stopped.returncode, json.loads(stopped.stdout)["context"]) == (
        1,
        {"paths": [".env", "keys/fixture"]},
    )
    assert listed.returncode == 1 and "plain" in listed.stdout and "STOPPED BY   .env" in listed.stdout
    assert rig.git("status", "--short") == "?? .env\n?? keys/\n?? plain\n"

    settled = (*create, "--exclude", ".env", "--include", "keys", "--json")
    succeeded(rig.cli(*settled))
    contents = json.loads(succeeded(rig.cli(*settled, "--check", "sleep 600", "--check-timeout", "1")))[
        "contents"
    ]

    assert [change["path"] for change in contents["changes"]] == ["keys/fixture", "plain"]
    assert [item["path"] for item in contents["left_out"]] == [".env", "out.zip"]
    assert contents["check"]["exit_code"] is None
    assert not (rig.data / "server.json").exists() and not processes_under(rig.root)
