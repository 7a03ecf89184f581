"""Listing, downloading and uploading a workspace's files, and sessions with an empty workspace."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from server.tokens.clients import client_with
from shared_rig import model, shared_model, shared_rig  # noqa: F401
from support import history, http, outputs, refused

from turnkeeper.client import AsyncClient, Client
from turnkeeper.client.calls import FileBody
from turnkeeper.sessions.disk_budget import DiskBudget
from turnkeeper.testing import Gate, say
from turnkeeper.workspace.copies import copy_folder

pytestmark = pytest.mark.xdist_group("workspace-files")

LIMIT = 4 << 20
# Past the size of one chunk, and no text in any encoding.
PDF = b"%PDF\xff\x00" * 300_000


@pytest.fixture(scope="module")
def rig(shared_rig):  # noqa: F811
    shared_rig.env["TURNKEEPER_MAX_UPLOAD_BYTES"] = str(LIMIT)
    shared_rig.env["TURNKEEPER_HIDDEN"] = str(shared_rig.home / "payroll")
    return shared_rig


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def session(client, folder):
    return client.create_session(folder).id


def paths(client, session, path=""):
    return [item.path for item in client.list_files(session, path).items]


def test_a_member_sends_a_file_to_an_empty_workspace_and_gets_the_agents_answer_back(rig, client, model):  # noqa: F811
    alice, bob = (client_with(rig, client.create_token(name).token) for name in ("alice", "bob"))
    session = alice.create_session(empty=True)
    assert session.confined
    assert paths(alice, session.id) == []
    assert alice.upload_file(session.id, "in/a.pdf", PDF).status == "added"
    assert outputs(alice, model, session.id, "cat in/a.pdf in/a.pdf > b.pdf; ls") == ["b.pdf\nin\n"]
    assert "uploaded the file 'in/a.pdf'" in json.dumps(model.requests[0].body)
    assert alice.read_file(session.id, "b.pdf") == PDF * 2
    assert [file.path for file in alice.diff(session.id).files] == ["b.pdf"]
    with refused("session_not_found"):
        bob.read_file(session.id, "b.pdf")
    with refused("invalid_request"):
        alice.create_session(repository="/srv", empty=True)

    fork = alice.fork(session.id).id
    alice.undo(session.id)
    assert (paths(alice, session.id), paths(alice, fork)) == (["in"], ["b.pdf", "in"])
    with refused("work_unsaved"):
        alice.remove_session(session.id)
    handoff = str(rig.root / "work.zip")
    assert "--repository turnkeeper://workspace" in rig.cli("handoff", "create", fork, "-o", handoff).stdout
    rig.cli("handoff", "resume", handoff, "-s", "moved", "--repository", "turnkeeper://workspace")
    assert client.read_file("moved", "b.pdf") == PDF * 2
    alice.save_bundle(session.id, rig.root / "work.bundle")
    rig.git("clone", "-q", "work.bundle", "cloned", cwd=rig.root)
    assert (rig.root / "cloned/in/a.pdf").read_bytes() == PDF
    alice.remove_session(session.id)
    assert alice.trash(session=session.id).items[0].paths == ["in/a.pdf"]


def test_an_overwritten_file_can_be_had_back_and_keeps_its_permissions(client, session, folder):
    (folder / "run").write_text("mine")
    (folder / "run").chmod(0o750)
    uploaded = client.upload_file(session, "run", b"theirs")
    assert (uploaded.status, uploaded.size, (folder / "run").stat().st_mode & 0o777) == ("modified", 6, 0o750)
    again = client.upload_file(session, "run", b"theirs")
    assert (again.status, again.trash) == ("unchanged", None)
    assert [event.data["paths"] for event in history(client, session, "files.uploaded")] == [["run"]]
    client.restore_from_trash(uploaded.trash)
    assert (os.listdir(folder), (folder / "run").read_text()) == (["run"], "mine")


def test_any_name_makes_the_round_trip_and_uploads_at_once_take_turns(rig, client, session, folder):
    names = sorted(["a", "a\n", "a b?#%2F.txt", "名前.csv", ".gitignore", "-", "~", '"x";.html'])

    async def upload_and_read():
        async with AsyncClient(environ=rig.env) as other:
            await asyncio.gather(*(other.upload_file(session, f"d/{name}", name.encode()) for name in names))
            return [(await other.read_file(session, f"d/{name}")).decode() for name in names]

    assert asyncio.run(upload_and_read()) == names == sorted(os.listdir(folder / "d"))
    first = client.list_files(session, "d", limit=5)
    rest = client.list_files(session, "d", limit=5, cursor=first.next)
    assert [item.path for item in first.items + rest.items] == [f"d/{name}" for name in names]
    assert rest.next is None


def test_a_download_is_never_a_page_and_a_folder_is_a_listing(rig, session, folder):
    (folder / "site").mkdir()
    (folder / "site/é.html").write_text("<script>alert(1)</script>")
    with http(rig) as api:
        answer = api.get(f"/v1/sessions/{session}/files/site/é.html", headers={"Accept": "text/html"})
        assert answer.text == "<script>alert(1)</script>"
        assert answer.headers["content-type"] == "application/octet-stream"
        assert answer.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9.html"
        assert answer.headers["x-content-type-options"] == "nosniff"
        assert answer.headers["content-security-policy"].startswith("sandbox")
        for path, expected in (("", "site"), ("/", "site"), ("/site", "site/é.html")):
            assert api.get(f"/v1/sessions/{session}/files{path}").json()["items"][0]["path"] == expected


def test_no_link_leads_out_and_no_spelling_reaches_git_or_codex(rig, client, session, folder):
    outside = folder.parent / "outside"
    outside.write_text("private")
    (folder / ".git").mkdir()
    (folder / "data").write_text("shared")
    links = {
        "out": outside,
        "up": "..",
        "dangling": "../new",
        "repo": ".git",
        "alias": "data",
        "loop": "loop",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    (folder / os.fsdecode(b"\xff")).touch()
    closed = ("out", "up/outside", "dangling", "repo/config", ".git/config", "a/.GIT/x", ".codex/config.toml")
    with http(rig) as api:
        for path in (*closed, "%2E%2E/outside", f"/{outside}", ".g\u200cit/x"):
            for method in ("GET", "PUT"):
                answer = api.request(method, f"/v1/sessions/{session}/files/{path}", content=b"x")
                assert answer.json()["code"] == "outside_workspace", (method, path)
        for path in ("a%00b", "x" * 256):
            assert api.get(f"/v1/sessions/{session}/files/{path}").json()["code"] == "invalid_request"
    assert (outside.read_text(), sorted(os.listdir(folder.parent))) == ("private", ["outside", "work"])
    assert client.read_file(session, "alias") == b"shared"
    kinds = {item.path: item.kind for item in client.list_files(session).items}
    assert kinds == {**dict.fromkeys(links, "link"), "data": "file", "pipe": "other", "\\xff": "other"}
    for path, code in (("pipe", "not_a_file"), ("", "not_a_file"), ("loop", "not_a_file")):
        with refused(code):
            client.read_file(session, path)
        with refused(code):
            client.upload_file(session, path, b"x")
    with refused("file_not_found"):
        client.read_file(session, "data/x")
    with refused("invalid_request"):
        client.upload_file(session, "data/x", b"x")


@pytest.mark.parametrize("permissions", ["workspace-write", "full-access"])
def test_what_the_sandbox_hides_stays_hidden_in_a_home_folder(rig, client, permissions):
    for name in (".ssh", "payroll", "notes"):
        (rig.home / name).mkdir(exist_ok=True)
        (rig.home / name / "file").write_text(name)
    session = client.create_session(rig.root, permissions=permissions).id
    assert paths(client, session, "home") == ["home/.gitconfig", "home/notes"]
    for path in ("home/.ssh/file", "home/payroll/file", "data/server.json"):
        with refused("outside_workspace"):
            client.read_file(session, path)
        with refused("outside_workspace"):
            client.upload_file(session, path, b"x")
        assert client.run(session, f"/cat {path}").error.code == "outside_workspace"


def test_an_upload_past_the_limit_or_cut_short_leaves_nothing(rig, client, session, folder):
    with refused("body_too_large"):
        client.upload_file(session, "big", bytes(LIMIT + 1))

    def break_off():
        yield PDF
        raise InterruptedError

    with http(rig) as api:
        target = f"/v1/sessions/{session}/files/big"
        assert api.put(target, content=iter([bytes(LIMIT), b"x"])).status_code == 413
        with pytest.raises(InterruptedError):
            api.put(target, content=break_off())
    assert client.upload_file(session, "fits", bytes(LIMIT)).size == LIMIT
    assert os.listdir(folder) == ["fits"]


def test_max_disk_counts_the_trash_and_restores_but_not_a_repeated_upload(client):
    small = client.create_session(empty=True, max_disk="3500K").id
    first, second, third = (bytes([number]) * (1 << 20) for number in range(3))
    client.upload_file(small, "a", first)
    entries = [client.upload_file(small, "a", content).trash for content in (second, third)]
    with refused("resource_limit"):
        client.upload_file(small, "a", first)
    assert client.upload_file(small, "a", third).status == "unchanged"
    client.restore_from_trash(entries[0])
    with refused("resource_limit"):
        client.restore_from_trash(entries[1])
    for entry in entries:
        client.empty_trash(entry)
    assert client.upload_file(small, "a", second).status == "modified"


def test_a_file_that_cannot_fit_is_refused_before_it_is_sent(client):
    small = client.create_session(empty=True, max_disk="1M").id
    headers = client.endpoint.headers | {"Content-Length": str(LIMIT)}
    with closing(HTTPConnection(urlsplit(client.endpoint.url).netloc, timeout=60)) as connection:
        connection.request("PUT", f"/v1/sessions/{small}/files/big", headers=headers)
        assert json.load(connection.getresponse())["code"] == "resource_limit"


def test_a_nearly_full_disk_takes_no_upload_and_no_fork(monkeypatch, folder):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (100 << 30, 99 << 30, (1 << 30) + 1000))
    budget = DiskBudget(folder, folder, None)
    budget.require_room(1000)
    with refused("store_full"):
        budget.require_room(1001)
    (folder / "a").write_bytes(PDF)
    with refused("store_full"):
        copy_folder(folder, folder.parent / "fork", keep_reserve=True)


def test_a_sparse_file_stays_sparse_in_a_fork_and_in_the_trash(rig, client):
    session = client.create_session(empty=True).id
    client.upload_file(session, "sparse", b"head")
    sparse = rig.data / "sessions" / session / "worktree/workspace/sparse"
    with sparse.open("r+b") as file:
        file.seek(16 << 20)
        file.write(PDF)
        file.truncate(32 << 20)
    content = sparse.read_bytes()
    # With a second name, it has to be copied to the trash.
    os.link(sparse, sparse.with_name("second"))
    forked = rig.data / "sessions" / client.fork(session).id / "worktree/workspace/sparse"
    [kept] = (rig.data / "trash" / client.upload_file(session, "sparse", b"").trash / "blobs").iterdir()
    for copy in (forked, kept):
        assert copy.stat().st_blocks * 512 < 8 << 20
        assert copy.read_bytes() == content


def test_folders_that_are_too_deep_are_not_uploaded_and_can_be_purged(request, rig, client):
    session = client.create_session(empty=True)
    for path in ("d/" * 101 + "f", f"{'d' * 250}/" * 5 + "f"):
        with refused("invalid_request"):
            client.upload_file(session.id, path, b"x")
    workspace = rig.data / "sessions" / session.id / "worktree/workspace"
    before = os.listdir(rig.data / "sessions")
    # If they were left, pytest could not clear its temporary folders.
    request.addfinalizer(lambda: subprocess.run(["rm", "-rf", workspace / "d"]))
    subprocess.run(["mkdir", "-p", "d/" * 1100], cwd=workspace, check=True)
    with refused("files_unwritable"):
        client.fork(session.id)
    with refused("files_unwritable"):
        client.remove_session(session.id, force=True)
    client.remove_session(session.id, force=True, purge=True)
    assert set(os.listdir(rig.data / "sessions")) == set(before) - {session.id}


def test_what_is_not_a_whole_file_is_not_stored_as_one(rig, client, session, folder):
    parts = {
        "Content-Range": "bytes 1-1/2",
        "Content-Encoding": "gzip",
        "Content-Type": "multipart/form-data",
    }
    with http(rig) as api:
        for name, value in parts.items():
            answer = api.put(f"/v1/sessions/{session}/files/a", content=b"x", headers={name: value})
            assert answer.json()["code"] == "invalid_request"
        assert api.put(f"/v1/sessions/{session}/files/new/", content=b"x").json()["code"] == "not_a_file"
    with refused("not_a_file"):
        client.upload_file(session, "new/", b"x")
    os.mkfifo(pipe := folder.parent / "pipe")
    for source in (folder, pipe, folder / "missing", Path("/proc/version")):
        with refused("invalid_request"):
            client.upload_file(session, "a", source)
    with refused("invalid_request"):
        client.upload_file(session, os.fsdecode(b"\xff"), b"x")
    assert os.listdir(folder) == []


@pytest.mark.parametrize("size", [1, 3])
def test_a_file_whose_size_changes_is_never_sent_whole(tmp_path, size):
    (tmp_path / "log").write_bytes(b"ab")
    body = FileBody(tmp_path / "log")
    os.truncate(tmp_path / "log", size)
    with refused("invalid_request"):
        next(iter(body))


def test_a_token_with_an_empty_url_does_not_mean_the_local_server(rig):
    with refused("settings_invalid"):
        Client("", "a-remote-token", environ=rig.env)
    assert Client(None, "tkn_local", environ=rig.env).endpoint.local


def test_only_a_turn_that_writes_keeps_uploads_out(client, model, folder):  # noqa: F811
    writer = client.create_session(folder).id
    reader = client.create_session(folder, permissions="read-only").id
    model.script(say("read", gate := Gate(), "."))
    turn = client.send(reader, "look")
    gate.wait_until_reached()
    client.upload_file(reader, "a", b"first")
    gate.open()
    assert client.wait(turn).status == "completed"

    model.script(say("written", gate := Gate(), "."))
    turn = client.send(writer, "work")
    gate.wait_until_reached()
    for session in (writer, reader):
        with refused("session_busy"):
            client.upload_file(session, "a", b"second")
    assert client.read_file(writer, "a") == b"first"
    gate.open()
    client.wait(turn)
    assert client.upload_file(writer, "a", b"second").status == "modified"


def test_cp_copies_files_folders_and_streams_both_ways(rig, client, tmp_path):
    client.create_session(name="box", empty=True)
    (tmp_path / "src/deep").mkdir(parents=True)
    (tmp_path / "src/deep/a.pdf").write_bytes(PDF)
    (tmp_path / "src/run").write_text("#!/bin/sh\n")
    (tmp_path / "src/run").chmod(0o755)
    (tmp_path / "src/link").symlink_to("run")
    for name in (".GIT", os.fsdecode(b"\xff")):
        (tmp_path / "src" / name).touch()

    def cp(*arguments, **options):
        return rig.cli("cp", *arguments, cwd=tmp_path, **options)

    assert json.loads(cp("-r", "src", "box:", "--json").stdout)["skipped"] == [
        "src/.GIT",
        "src/link",
        "src/\\xff",
    ]
    assert cp("-", "box:src/note", input="piped").returncode == 0
    assert cp("box:src/note", "-").stdout == "piped"
    assert cp("-r", "box:src", "back").stdout.startswith("Copied 3 files")
    assert (tmp_path / "back/deep/a.pdf").read_bytes() == PDF
    assert [os.access(tmp_path / "back" / name, os.X_OK) for name in ("run", "note")] == [True, False]
    (tmp_path / "back/run").chmod(0o600)
    assert "run.~1~" in cp("box:src/note", "back/run").stderr
    assert (tmp_path / "back/run").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    assert (cp("box:src/note", "pipe").returncode, (tmp_path / "pipe").is_fifo()) == (2, True)
    assert "not_a_file" in cp("-", "box:new/").stderr
    for arguments in (("box:src", "x"), ("src/run", "back"), ("box:nothing", ".")):
        assert cp(*arguments).returncode == 2
