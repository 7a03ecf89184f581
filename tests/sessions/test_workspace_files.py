"""Listing, downloading and uploading a workspace's files, and sessions with an empty workspace."""

import asyncio
import json
import os

import pytest
from server.tokens.clients import client_with
from shared_rig import model, shared_model, shared_rig  # noqa: F401
from support import history, http, outputs, refused

from turnkeeper.client import AsyncClient
from turnkeeper.testing import Gate, say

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

    small = client.create_session(empty=True, max_disk="3M").id
    client.upload_file(small, "first", PDF)
    with refused("resource_limit"):
        client.upload_file(small, "second", PDF)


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

    def cp(*arguments, **options):
        return rig.cli("cp", *arguments, cwd=tmp_path, **options)

    assert json.loads(cp("-r", "src", "box:", "--json").stdout)["skipped"] == ["src/link"]
    assert cp("-", "box:src/note", input="piped").returncode == 0
    assert cp("box:src/note", "-").stdout == "piped"
    assert cp("-r", "box:src", "back").stdout.startswith("Copied 3 files")
    assert (tmp_path / "back/deep/a.pdf").read_bytes() == PDF
    assert [os.access(tmp_path / "back" / name, os.X_OK) for name in ("run", "note")] == [True, False]
    assert "run.~1~" in cp("box:src/note", "back/run").stderr
    for arguments in (("box:src", "x"), ("src/run", "back"), ("box:nothing", ".")):
        assert cp(*arguments).returncode == 2
