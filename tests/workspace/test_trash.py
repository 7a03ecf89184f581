"""What the trash keeps where a commit, or a later version, only seems to be a copy."""

import errno
import shutil
from unittest.mock import Mock

import pytest
from support import refused
from workspace.repos import Session, commit, contents, git, scope_of, trashed, write
from workspace.trees import appearance, clones, sh

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.sessions.removal import trash_clone, trash_folder
from turnkeeper.workspace.checkpoints import undoing
from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.snapshot import restore as resuming
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.capture import capture
from turnkeeper.workspace.trash import entries, removing
from turnkeeper.workspace.trash.entries import Cause, Trash
from turnkeeper.workspace.trash.restoring import restore
from turnkeeper.workspace.worktrees.applying import apply
from turnkeeper.workspace.worktrees.worktree import Plan, Worktree

FULL_DISK = OSError(errno.ENOSPC, "No space left on device")
GIT_FAILED = TurnkeeperError.of("git_failed", "git cat-file: No space left on device")


@pytest.fixture
def trash(tmp_path):
    return Trash(tmp_path)


@pytest.fixture
def worktree(repo, tmp_path):
    plan = Plan(checkout=str(repo), prefix="", common_dir=str(repo / ".git"), copy=(), setup=None)
    worktree = Worktree(tmp_path / "ses_1", plan)
    worktree.create(scope_of(repo), "ses_1", "task")
    worktree.begin(None)
    return worktree


@pytest.fixture
def clone(repo, tmp_path):
    root = tmp_path.resolve() / "session" / "worktree" / "repo"
    git(repo, "clone", "-q", ".", root)
    return root


def remove(session):
    trash_folder(session.trash, Cause("rm"), session.store.folder.parent)


def restore_latest(trash, folder):
    entry = trash.entries()[0]
    return restore(trash, Cause("restore"), entry, entry.record(), folder)


def test_a_commit_with_another_mode_is_no_copy(repo, watch):
    session = watch()
    with session.turn():
        (repo / "poem.txt").chmod(0o755)
    assert [(file.path, file.permissions) for file in session.undo().trashed.files] == [("poem.txt", 0o755)]


def test_versions_that_the_user_has_committed_since_are_not_trashed(repo, watch):
    commit(repo, {"odd[1].txt": "first", "script": "first"})
    (repo / "script").chmod(0o755)
    write(repo, {"notes": "never committed"})
    session = watch()
    for text in ("second", "third"):
        with session.turn():
            write(repo, dict.fromkeys(("poem.txt", "odd[1].txt", "script", "notes"), f"the agent's {text}"))
        commit(repo, {"poem.txt": f"the user's {text}"})
    remove(session)
    assert trashed(session.trash) == {"notes": b"never committed", "script": b"first"}


def test_a_commit_in_a_sessions_clone_is_no_copy(clone, tmp_path):
    session = Session(tmp_path.resolve() / "session", clone)
    with session.turn():
        commit(clone, {"poem.txt": "the agent's"})
    session.undo()
    assert trashed(session.trash) == {"poem.txt": b"the agent's"}


def test_an_undo_whose_last_checkpoint_fails_changes_nothing(repo, watch, monkeypatch):
    session = watch()
    with session.turn():
        write(repo, {"poem.txt": "changed", "made": "made"})
    before = contents(repo)
    monkeypatch.setattr(undoing, "leave_out", Mock(side_effect=GIT_FAILED))
    with refused("git_failed"):
        session.undo()
    assert contents(repo) == before


def test_an_apply_that_has_changed_files_does_not_fail(repo, worktree, trash, monkeypatch):
    write(worktree.root, {"made": "made"})
    monkeypatch.setattr(Checkpoints, "mark", Mock(side_effect=FULL_DISK))
    assert apply(worktree, trash, Cause("apply"), everything=False, dry_run=False).files
    assert (repo / "made").exists()


def test_a_new_mode_is_applied_to_a_file_that_the_user_has_edited(repo, worktree, trash):
    (worktree.root / "poem.txt").chmod(0o755)
    write(repo, {"poem.txt": "mine"})
    apply(worktree, trash, Cause("apply"), everything=False, dry_run=False)
    assert contents(repo)["poem.txt"] == (b"mine", True)


def test_every_version_of_the_users_outlives_the_checkpoints(repo, watch):
    session = watch()
    for version in ({"notes/a": "first"}, {"notes/a": "second"}, {"notes/a/b": "third"}):
        write(repo, version)
        with session.turn():
            shutil.rmtree(repo / "notes")
    remove(session)
    assert trashed(session.trash) == {
        ".turnkeeper/earlier/1/notes/a": b"first",
        ".turnkeeper/earlier/2/notes/a": b"second",
        "notes/a/b": b"third",
    }


def test_checkpoints_stay_through_a_passing_fault_and_go_if_damaged(repo, watch, monkeypatch):
    write(repo, {"notes": "mine"})
    session = watch()
    with session.turn():
        (repo / "notes").unlink()
    with monkeypatch.context() as patch, refused("git_failed"):
        patch.setattr(removing, "read_blobs", Mock(side_effect=GIT_FAILED))
        remove(session)
    assert session.store.exists
    for folder in (session.store.folder / "objects").glob("??"):
        shutil.rmtree(folder)
    remove(session)
    assert not session.store.exists


@pytest.mark.parametrize(
    ("module", "name", "error"), [(entries, "link_or_copy", FULL_DISK), (removing, "read_status", GIT_FAILED)]
)
def test_a_worktree_that_cannot_be_kept_stays_whole(worktree, trash, monkeypatch, module, name, error):
    write(worktree.root, {"made": "made", "node_modules/a": "a"})
    before = contents(worktree.root, without=())
    monkeypatch.setattr(module, name, Mock(side_effect=error))
    with pytest.raises(type(error)):
        worktree.remove(trash, Cause("rm"))
    assert contents(worktree.root, without=()) == before and not trash.entries()


def test_a_clones_stashes_and_branches_are_kept_even_if_its_head_has_no_commit(repo, clone, trash):
    for content in ("older", "newer"):
        write(clone, {"poem.txt": content})
        git(clone, "stash", "-q")
    commit(clone, {"poem.txt": "committed"})
    git(clone, "checkout", "-q", "--orphan", "fresh")
    trash_clone(trash, Cause("rm"), clone)
    branches = restore_latest(trash, repo).branches
    assert {git(repo, "show", f"{name}:poem.txt") for name in branches} == {"older", "newer", "committed"}


def test_a_clone_with_annotated_tags_comes_back_with_a_branch_for_only_its_own(repo, clone, trash):
    git(repo, "tag", "-am", "A release", "v1")
    git(clone, "fetch", "-q", "--tags")
    git(clone, "tag", "-am", "No commit", "key", "HEAD:poem.txt")
    commit(clone, {"poem.txt": "tagged"})
    git(clone, "tag", "-am", "The agent's", "v2")
    git(clone, "reset", "-q", "--hard", "HEAD~")
    trash_clone(trash, Cause("rm"), clone)
    branches = restore_latest(trash, repo).branches
    assert [git(repo, "show", f"{name}:poem.txt") for name in branches] == ["tagged"]


def test_a_restore_leaves_a_submodule_its_own_repository(repo, worktree, trash):
    write(worktree.root, {"module/.git": "gitdir: gone", "module/file": "made"})
    write(repo, {"module/.git": "gitdir: the user's"})
    worktree.remove(trash, Cause("rm"))
    assert [file.path for file in restore_latest(trash, repo).files] == ["module/file"]


@pytest.fixture
def resume(tmp_path, trash):
    source, target = clones(tmp_path)
    sh(source, "echo more >> edited; git commit -qam More; echo more >> both")
    blobs = Blobs(tmp_path / "blobs")
    state = capture(source, blobs).state
    return lambda: resuming.restore(state, blobs, target, trash=(trash, Cause("resume")))


def test_a_resume_keeps_a_private_file_and_a_failed_one_leaves_it_private(
    resume, tmp_path, trash, monkeypatch
):
    (tmp_path / "target" / "edited").chmod(0o600)
    before = appearance(tmp_path / "target")
    with monkeypatch.context() as patch, refused("workspace_invalid"):
        patch.setattr(resuming, "write_file", Mock(side_effect=FULL_DISK))
        resume()
    assert appearance(tmp_path / "target") == before
    resume()
    assert [(file.path, file.permissions) for file in trash.entries()[0].record().files] == [
        ("edited", 0o600)
    ]


def test_a_resume_names_a_file_that_is_saved_after_its_checks(resume, tmp_path, monkeypatch):
    def save_first(*arguments, real=resuming.write_private):
        write(tmp_path / "target", {"both": "just saved"})
        real(*arguments)

    monkeypatch.setattr(resuming, "write_private", save_first)
    with refused("handoff_conflict"):
        resume()
    assert (tmp_path / "target" / "both").read_text() == "just saved"


def test_a_server_resumes_through_the_trash(rig, client):
    source, target = clones(rig.root)
    sh(source, "echo more >> edited")
    (target / "edited").chmod(0o600)
    client.create_handoff(client.create_session(source).id, rig.root / "work.zip")
    client.resume_handoff(client.upload_handoff(rig.root / "work.zip"), target)
    assert [(item.operation, item.paths) for item in client.trash().items] == [("resume", ["edited"])]
