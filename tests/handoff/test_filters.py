"""Files that git stores through a filter, with the real git-crypt and git-lfs."""

import shutil

import pytest
from handoff.archives import unpacked
from reused_server import reused_server
from support import need, refused
from workspace.trees import sh

from turnkeeper.testing import shell
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.capture import capture
from turnkeeper.workspace.snapshot.restore import restore
from turnkeeper.workspace.snapshot.status import read_status

pytestmark = reused_server

PLAIN = "the plain text"
FILTERS = {
    "git-crypt": "git-crypt init",
    "lfs": "git lfs install --local --skip-repo",
    "rot13": "for side in clean smudge; do git config filter.rot13.$side 'tr a-z n-za-m'; done",
}


def commit_filtered(folder, name):
    if program := {"git-crypt": "git-crypt", "lfs": "git-lfs"}.get(name):
        need(shutil.which(program), f"{program} is not installed")
    sh(
        folder,
        f"""
        git init -q -b main; {FILTERS[name]}
        echo '*.dat filter={name}' > .gitattributes; echo {PLAIN} | tee a.dat > "it's b.dat"; echo 1 > other
        git add -A; git commit -qm Filtered
        """,
    )


def clone_filtered(origin, target):
    """A clone whose index is as old as its files, as a fresh one's is."""
    sh(target, f"git clone -qn {origin} .")
    shutil.copytree(origin / ".git", target / ".git", dirs_exist_ok=True, ignore=only_filter_files)
    sh(target, "git reset -q --hard; touch -r a.dat .git/index")
    assert (target / "a.dat").read_text() == f"{PLAIN}\n"


def only_filter_files(folder, names):
    return set(names) - {"config", "git-crypt", "lfs"} if folder.endswith(".git") else ()


def changed(folder):
    return {entry.path: entry.code for entry in read_status(Git(folder))}


@pytest.mark.parametrize("name", FILTERS)
def test_a_worktree_hands_off_no_untouched_filtered_file(rig, client, model, name):
    commit_filtered(rig.workspace, name)
    client.create_session(rig.workspace, "work", worktree=True)
    model.script(shell("echo 2 >> other"))
    client.run("work", "go")
    client.fork("work", "fork")

    for session in ("work", "fork"):
        client.create_handoff(session, file := rig.root / "work.zip")
        assert [change.path for change in client.preview_handoff(session).contents.changes] == ["other"]
        assert PLAIN.encode() not in b"".join(unpacked(file).values())
        assert rig.git("status", "--porcelain", cwd=client.session(session).workspace) == " M other\n"


@pytest.mark.parametrize(
    ("work", "path"),
    [
        ("echo THE PLAIN TEXT > a.dat", "a.dat"),
        ("echo more >> a.dat; git add a.dat", "a.dat"),
        ("echo more >> a.dat; : > .gitattributes", "a.dat"),
        ("echo new > new.dat", "new.dat"),
        (
            "echo new > new.dat; git config --remove-section filter.git-crypt; git add .; git commit -qm 1",
            "new.dat",
        ),
    ],
)
def test_what_git_crypt_would_encrypt_travels_only_if_it_is_included(rig, client, work, path):
    commit_filtered(rig.workspace, "git-crypt")
    sh(rig.workspace, f"touch -d '1 minute ago' *.dat; git update-index --refresh; {work}")
    client.create_session(rig.workspace, "work", worktree=True)
    file = rig.root / "work.zip"

    with refused("handoff_secret") as caught:
        client.create_handoff("work", file)
    assert caught.value.problem.context["paths"] == [path]
    assert not file.exists()
    client.create_handoff("work", file, include=[path])
    assert file.exists()


def test_an_lfs_file_is_judged_by_its_pointer_and_needs_no_include(rig):
    commit_filtered(rig.workspace, "lfs")
    sh(rig.workspace, "touch -d '1 minute ago' *.dat; echo THE PLAIN TEXT > a.dat")

    assert changed(rig.workspace) == {"a.dat": " M"}
    assert rig.cli("handoff", "create", "-C", ".", "-o", "../work.zip").returncode == 0


@pytest.mark.parametrize("name", FILTERS)
def test_work_is_restored_into_a_fresh_clone_with_a_filter(tmp_path, name):
    source = tmp_path / "source"
    target = tmp_path / "target"
    commit_filtered(source, name)
    clone_filtered(source, target)
    sh(source, """echo committed > "it's b.dat"; git commit -qam Next; echo 2 >> other""")
    blobs = Blobs(tmp_path / "blobs")
    state = capture(source, blobs).state

    for _ in range(2):
        restore(state, blobs, target)
        assert changed(target) == {"other": " M"}

    assert (target / "a.dat").read_text() == f"{PLAIN}\n"
    if name == "lfs":
        shutil.copytree(source / ".git/lfs/objects", target / ".git/lfs/objects", dirs_exist_ok=True)
    sh(target, """rm "it's b.dat"; git checkout -q "it's b.dat" """)
    assert (target / "it's b.dat").read_text() == "committed\n"


def test_a_filtered_file_that_may_be_edited_stops_only_a_restore_that_would_overwrite_it(tmp_path):
    source = tmp_path / "source"
    target = tmp_path / "target"
    commit_filtered(source, "git-crypt")
    clone_filtered(source, target)
    sh(target, "echo THE PLAIN TEXT > a.dat; touch -d '1 minute ago' a.dat")
    blobs = Blobs(tmp_path / "blobs")
    sh(source, "echo 2 >> other; git commit -qam Other")
    restore(capture(source, blobs).state, blobs, target)

    sh(source, "echo more >> a.dat; git commit -qam Filtered")
    with refused("handoff_conflict") as caught:
        restore(capture(source, blobs).state, blobs, target)

    assert caught.value.problem.context["paths"] == ["a.dat"]
    assert (target / "a.dat").read_text() == "THE PLAIN TEXT\n"
    assert (target / "other").read_text() == "1\n2\n"
