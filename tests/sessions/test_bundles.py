"""A clone's work comes back as a bundle, and `rm` refuses while the clone has the last copy of something."""

import asyncio
import errno
import json
import os
import resource
import subprocess

import pytest
from reused_server import reused_server
from support import http, refused
from workspace.trees import sh

from turnkeeper.client import AsyncClient

pytestmark = reused_server

START = """
    printf '.env\\nbuild/\\nnode_modules/\\n*.pyc\\n' > .gitignore
    git init -q ../library; git -C ../library commit -qm Library --allow-empty
    git -c protocol.file.allow=always submodule add -q "$PWD/../library" library
    git add .; git commit -qm More; git tag -am Released v0; git tag light
"""
CHECK_OUT_LIBRARY = "git -c protocol.file.allow=always submodule update -q --init"


@pytest.fixture
def clone(rig, client):
    """The folder of the session `fix`, which has had a turn."""
    sh(rig.workspace, START)
    session = client.create_session(name="fix", repository=str(rig.workspace))
    client.run("fix", "go")
    return rig.data / "sessions" / session.id / "worktree" / "workspace"


def list_unsaved(client):
    with refused("work_unsaved") as caught:
        client.remove_session("fix")
    return caught.value.problem.context["paths"]


@pytest.mark.parametrize(
    ("work", "named", "kept"),
    [
        ("git update-index --skip-worktree README.md; echo work > README.md", "README.md", "HEAD:README.md"),
        (
            "git update-index --assume-unchanged README.md; echo work > README.md",
            "README.md",
            "HEAD:README.md",
        ),
        ("echo work > new; git add new; rm new", "new", "refs/turnkeeper/staged:new"),
        ("echo work > new; git add new; echo later > new", "new", "refs/turnkeeper/staged:new"),
        (
            "git switch -qc aside; echo work > new; git add new; git commit -qm 1; git switch -q main",
            "refs/heads/aside",
            "refs/turnkeeper/heads/aside:new",
        ),
        (
            "echo work > new; git add new; git commit -qm 1; git tag v1; git reset -q --hard HEAD^",
            "refs/tags/v1",
            "v1:new",
        ),
        ("git tag mark $(echo work | git hash-object -w --stdin)", "refs/tags/mark", "mark"),
        (
            "for text in work later; do echo $text > README.md; git stash -q; done",
            "refs/stash/1",
            "refs/turnkeeper/stash/1:README.md",
        ),
    ],
)
def test_a_bundle_holds_work_that_is_no_plain_change(rig, client, clone, work, named, kept):
    sh(clone, work)
    assert named in list_unsaved(client)

    assert client.save_bundle("fix", rig.root / "work.bundle").skipped == []
    client.remove_session("fix")

    rig.git("pull", "-q", "../work.bundle")
    rig.git("fetch", "-q", "../work.bundle", "refs/*:refs/*")
    assert rig.git("show", kept) == "work\n"


def test_a_file_that_git_would_encrypt_stops_a_bundle(rig, client):
    attributes = r"*.key filter=git-crypt\n*.enc filter=crypt\n*.bin filter=lfs\n"
    sh(rig.workspace, f"printf '{attributes}' > .gitattributes; git add .; git commit -qm Filters")
    session = client.create_session(name="fix", repository=str(rig.workspace))
    client.run("fix", "go")
    clone = rig.data / "sessions" / session.id / "worktree" / "workspace"
    file = rig.root / "work.bundle"
    sh(clone, r"printf '\0GITCRYPT\0x' > sealed.key; echo 1 > large.bin; touch empty.key")
    client.save_bundle("fix", file)
    file.unlink()

    sh(clone, "echo 1 > earlier.key; git add .; git commit -qm 1; git rm -q earlier.key; git commit -qm 2")
    sh(clone, "echo 2 > stashed.key; git stash -qu; echo 3 > staged.key; git add .; rm staged.key")
    sh(clone, "echo 4 > new.key; echo 5 > new.enc; rm .gitattributes")
    with refused("bundle_plain_text") as caught:
        client.save_bundle("fix", file)
    named = ["earlier.key", "new.enc", "new.key", "staged.key", "stashed.key"]
    assert (caught.value.problem.context["paths"], file.exists()) == (named, False)

    rig.cli("bundle", "fix", "-o", str(file), "--allow-plain-text")
    rig.git("fetch", "-q", str(file))
    assert rig.git("show", "FETCH_HEAD:new.key") == "4\n"


def test_new_tags_on_old_commits_are_bundled_or_pushed(rig, client, clone):
    sh(clone, "git tag plain HEAD^; git tag -am Notes noted; git tag pushed; git push -q origin pushed")
    assert list_unsaved(client) == ["refs/tags/noted", "refs/tags/plain"]

    said = rig.cli("bundle", "fix", "-o", "../work.bundle").stdout
    client.remove_session("fix")

    assert "The bundle also has refs/tags/noted, refs/tags/plain" in said
    rig.git("bundle", "verify", "-q", "../work.bundle")
    rig.git("pull", "-q", "../work.bundle")
    rig.git("fetch", "-q", "../work.bundle", "refs/tags/*:refs/tags/*")
    assert rig.git("rev-parse", "plain", "noted^{}") == rig.git("rev-parse", "HEAD^", "HEAD")


@pytest.mark.parametrize(
    ("work", "named"),
    [
        ("echo 1 > .env", ".env"),
        ("mkdir -p build/deep; echo 1 > build/deep/result", "build/"),
        ("echo 1 > library/code", "library"),
        (f"{CHECK_OUT_LIBRARY}; echo 1 > library/code", "library"),
        (
            f"{CHECK_OUT_LIBRARY}; cd library; git branch aside $(git commit-tree -m 1 HEAD^{{tree}})",
            "library",
        ),
        (
            f"{CHECK_OUT_LIBRARY}; git -C library commit -qm 1 --allow-empty; git submodule deinit -f .",
            "library",
        ),
        ("git init -q nested; echo 1 > nested/code", "nested/"),
        ("git init -q build/.venv/src/library", "build/"),
    ],
)
def test_work_that_no_bundle_holds_is_named_and_keeps_the_session(rig, client, clone, work, named):
    sh(clone, work)

    saved = json.loads(rig.cli("bundle", "fix", "-o", "../work.bundle", "--json").stdout)

    assert [item["path"] for item in saved["skipped"]] == list_unsaved(client) == [named]


def test_what_can_be_had_again_is_no_work_even_when_the_remote_is_away(rig, client, clone):
    sh(
        clone,
        f"""
        {CHECK_OUT_LIBRARY}; git update-index --skip-worktree README.md; git branch same
        mkdir -p build/empty build/__pycache__ node_modules; touch build/__pycache__/a node_modules/a a.pyc
        """,
    )
    rig.workspace.rename(rig.root / "away")
    client.remove_session("fix")


def test_work_counts_as_fetched_only_as_a_bundle_held_it_or_once_it_is_pushed(rig, client, clone):
    sh(clone, "git commit -qm Work --allow-empty; echo one > new")
    assert list_unsaved(client) == ["1 commit", "new"]
    client.save_bundle("fix", rig.root / "work.bundle")
    sh(clone, "echo two > new; git add new; echo one > new")
    assert list_unsaved(client) == ["new"]
    sh(clone, "git commit -qam More")
    assert list_unsaved(client) == ["2 commits"]
    sh(clone, "git push -q origin HEAD:refs/heads/work")
    client.remove_session("fix")


def test_a_bundle_that_cannot_be_written_names_the_file_and_is_not_fetched(rig, client, clone):
    (clone / "new").write_bytes(os.urandom(300_000))
    (folder := rig.root / "out").mkdir()

    done = subprocess.run(
        rig.command("bundle", "fix", "-o", str(folder / "work.bundle"), "--json"),
        env=rig.env,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )

    assert json.loads(done.stdout)["detail"] == f"{folder}/work.bundle was not saved: File too large."
    assert (done.returncode, list(folder.iterdir()), list_unsaved(client)) == (1, [], ["new"])


@pytest.mark.parametrize("download", ["save_bundle", "create_handoff", "recording"])
def test_both_clients_report_a_disk_that_is_full_at_the_last_moment(
    rig, client, clone, monkeypatch, download
):
    (clone / "new").touch()
    file = rig.root / "download"

    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async def call_asynchronously(name):
        async with AsyncClient(environ=rig.env) as other:
            await getattr(other, name)("fix", file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with refused("store_full") as blocking:
            getattr(client, download)("fix", file)
        with refused("store_full") as asynchronous:
            asyncio.run(call_asynchronously(download))

    details = {caught.value.problem.detail for caught in (blocking, asynchronous)}
    assert details == {f"{file} was not saved: No space left on device."}
    assert (file.exists(), list_unsaved(client)) == (False, ["new"])
    asyncio.run(call_asynchronously("save_bundle"))
    client.remove_session("fix")


def test_over_plain_http_a_download_counts_unless_a_receipt_is_promised(rig, client, clone):
    (clone / "new").touch()
    with http(rig) as api:
        api.get("/v1/sessions/fix/bundle?receipt=true").raise_for_status()
        assert list_unsaved(client) == ["new"]
        api.get("/v1/sessions/fix/bundle").raise_for_status()
    client.remove_session("fix")
