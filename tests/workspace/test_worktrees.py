import shutil
import subprocess
import time
from unittest.mock import Mock

import pytest
from support import refused
from workspace.repos import LIMIT, POEM, commit, contents, edit, git, new_repository, scope_of, trashed, write

from turnkeeper.workspace.trash.entries import Cause, Trash, TrashEntry
from turnkeeper.workspace.trash.restoring import restore
from turnkeeper.workspace.trash.rewriting import settle
from turnkeeper.workspace.worktrees.applying import apply
from turnkeeper.workspace.worktrees.copying import copy_in, expand_pattern
from turnkeeper.workspace.worktrees.unsaved import find_unsaved_work
from turnkeeper.workspace.worktrees.worktree import Plan, Worktree


@pytest.fixture
def make(repo, tmp_path):
    def make(name="task", parent=None, private=(), set_up=None):
        session_id = f"ses_{len(list(tmp_path.glob('ses_*'))):06}"
        plan = Plan(checkout=str(repo), prefix="", common_dir=str(repo / ".git"), copy=(), setup=None)
        worktree = Worktree(tmp_path / session_id, plan)
        worktree.create(scope_of(parent.root if parent else repo, private), session_id, name)
        write(worktree.root, set_up or {})
        worktree.begin(parent)
        return worktree

    return make


def trash_of(worktree):
    return Trash(worktree.checkpoints.folder.parents[1])


def applied(worktree, everything=False, dry_run=False):
    done = apply(worktree, trash_of(worktree), Cause("apply"), everything=everything, dry_run=dry_run)
    return {file.path: file.status for file in done.files}


def remove(worktree):
    worktree.remove(trash_of(worktree), Cause("rm"))


def branches(repo):
    return git(repo, "branch", "--format=%(refname:short)").split()


def test_a_worktree_starts_from_the_users_uncommitted_work(repo, make):
    new_repository(repo / "module", {})
    commit(repo, {".gitattributes": "*.bat text eol=crlf\n", "run.bat": b"a\r\n"})
    write(repo, {"staged.txt": "staged", "untracked/a.txt": "untracked"})
    git(repo, "add", "staged.txt")
    write(repo, {"staged.txt": "and changed since"})
    (repo / "src" / "app.py").unlink()
    (repo / "link").symlink_to("poem.txt")
    status, index = git(repo, "status", "-s"), (repo / ".git" / "index").read_bytes()

    worktree = make("fix: the bug")

    assert (repo / ".git" / "index").read_bytes() == index
    assert contents(worktree.root) == contents(repo)
    assert git(worktree.root, "status", "-s") == status
    assert git(worktree.root, "branch", "--show-current") == "turnkeeper/fix-the-bug\n"
    assert make("Fix the bug").branch == "turnkeeper/Fix-the-bug-000001"
    assert find_unsaved_work(worktree) == []


def test_a_users_branch_named_turnkeeper_is_no_obstacle(repo, make):
    git(repo, "checkout", "-qb", "turnkeeper")
    assert make().branch == "turnkeeper-task"


def test_apply_merges_what_is_new_and_stages_nothing(repo, make):
    write(repo, {"wip.txt": "mine"})
    worktree = make()
    edit(worktree.root / "poem.txt", "line 2\n", "by the agent\n")
    commit(worktree.root, {"committed.txt": "committed"})
    (worktree.root / "src" / "app.py").unlink()
    edit(repo / "poem.txt", "line 18", "by the user")

    assert applied(worktree) == {"committed.txt": "added", "poem.txt": "modified", "src/app.py": "deleted"}
    assert (repo / "poem.txt").read_text() == POEM.replace("line 2\n", "by the agent\n").replace(
        "line 18", "by the user"
    )
    assert git(repo, "diff", "--cached") == ""

    (repo / "committed.txt").unlink()
    edit(worktree.root / "poem.txt", "by the agent", "reworded")
    assert applied(worktree) == {"poem.txt": "modified"}
    assert applied(worktree) == {}
    assert applied(worktree, everything=True) == {"committed.txt": "added"}


@pytest.mark.parametrize("how", ["rebase", "merge"])
def test_apply_leaves_out_the_users_commits_that_the_session_took_in(repo, make, how):
    git(repo, "branch", "-M", "main")
    worktree = make()
    commit(worktree.root, {"poem.txt": POEM.replace("line 2\n", "by the agent\n")})
    commit(repo, {"poem.txt": POEM.replace("line 18", "first try"), "mistake.txt": "oops"})
    git(worktree.root, how, "main")
    (repo / "mistake.txt").unlink()
    commit(repo, {"poem.txt": POEM.replace("line 18", "second try")})

    assert applied(worktree) == {"poem.txt": "modified"}
    assert (repo / "poem.txt").read_text() == POEM.replace("line 2\n", "by the agent\n").replace(
        "line 18", "second try"
    )
    assert applied(worktree, everything=True) == {}


def test_apply_refuses_conflict_markers_and_takes_the_sessions_resolution(repo, make):
    git(repo, "branch", "-M", "main")
    worktree = make()
    commit(worktree.root, {"poem.txt": "theirs\n"})
    commit(repo, {"poem.txt": "ours\n"})
    with pytest.raises(subprocess.CalledProcessError):
        git(worktree.root, "rebase", "main")

    with refused("changes_conflict") as conflict:
        applied(worktree)
    assert "not resolved: poem.txt" in conflict.value.problem.detail

    write(worktree.root, {"poem.txt": "both\n"})
    assert applied(worktree) == {"poem.txt": "modified"}
    assert (repo / "poem.txt").read_text() == "both\n"


def test_apply_keeps_a_users_commit_whose_edit_the_worktree_has_lost(repo, make):
    worktree = make()
    mine = POEM.replace("line 18", "by the user")
    commit(repo, {"poem.txt": mine})
    git(worktree.root, "merge", git(repo, "rev-parse", "HEAD").strip())
    write(worktree.root, {"poem.txt": POEM.replace("line 2\n", "by the agent\n")})

    applied(worktree)

    assert (repo / "poem.txt").read_text() == mine.replace("line 2\n", "by the agent\n")


def test_a_later_apply_can_revert_and_restore_a_users_commit(repo, make):
    worktree = make()
    commit(repo, {"poem.txt": "mine\n"})
    git(worktree.root, "merge", git(repo, "rev-parse", "HEAD").strip())
    assert applied(worktree) == {}

    for text in (POEM, "mine\n"):
        write(worktree.root, {"poem.txt": text})
        applied(worktree)
        assert (repo / "poem.txt").read_text() == text


def test_apply_names_a_conflict_and_overwrites_not_even_an_ignored_file(repo, make):
    worktree = make()
    write(worktree.root, {"poem.txt": "theirs", "fine.txt": "fine", "notes": "theirs", "local": "theirs"})
    assert find_unsaved_work(worktree) == ["fine.txt", "local", "notes", "poem.txt"]
    write(repo, {"poem.txt": "ours", "notes/a.txt": "ours", "local": "ours", ".gitignore": "local\n"})
    files = contents(repo)
    with refused("changes_conflict") as conflict:
        applied(worktree)
    assert conflict.value.problem.context["paths"] == ["local", "notes", "poem.txt"]
    assert contents(repo) == files


def test_a_private_place_in_the_checkout_is_neither_copied_nor_applied_to(repo, make):
    write(repo, {"state/token": "secret"})
    worktree = make(private=(repo / "state",))
    assert not (worktree.root / "state").exists()
    write(worktree.root, {"state/config.toml": "notify = 'anything'", "GIT~1/config": "[core]"})
    assert applied(worktree) == {}


def test_work_is_saved_once_it_is_in_the_checkout_or_on_a_branch(repo, make):
    write(repo, {"wip.txt": "mine"})
    worktree = make(set_up={"made.lock": "new", "poem.txt": "rewritten", "wip.txt": "mine, formatted"})
    write(worktree.root, {"made.txt": "made", "node_modules/a/index.js": ""})
    assert find_unsaved_work(worktree) == ["made.txt"]
    applied(worktree)
    assert find_unsaved_work(worktree) == []
    git(repo, "clean", "-qf")
    assert find_unsaved_work(worktree) == ["made.txt", "wip.txt"]
    commit(worktree.root)
    assert find_unsaved_work(worktree) == []

    write(worktree.root, {"build/results.csv": "a day's work", "huge.bin": "x" * (LIMIT + 1)})
    assert find_unsaved_work(worktree) == ["build/", "huge.bin"]
    write(worktree.root, {"target/list.csv": "a day's work", "target/.gitignore": "*"})
    assert "target/list.csv" in find_unsaved_work(worktree)
    write(worktree.root, {"target/CACHEDIR.TAG": ""})
    assert find_unsaved_work(worktree) == ["build/", "huge.bin"]
    git(worktree.root, "checkout", "-q", "--detach")
    commit(worktree.root)
    assert any(path.startswith("HEAD") for path in find_unsaved_work(worktree))


def test_removal_leaves_only_a_branch_that_has_commits(repo, make):
    idle, busy, orphan = make("idle"), make("busy"), make("orphan")
    commit(busy.root, {"made.txt": "made"})
    for worktree in (idle, busy, idle):
        remove(worktree)
    assert branches(repo) == ["main", "turnkeeper/busy", "turnkeeper/orphan"]
    assert len(git(repo, "worktree", "list").splitlines()) == 2
    assert Worktree.of(idle.checkpoints.folder.parent) is None

    shutil.rmtree(repo)
    with refused("git_failed"):
        find_unsaved_work(orphan)
    remove(orphan)
    with refused("workspace_invalid"):
        applied(orphan)


def test_a_fork_carries_its_parents_work_after_the_parent_has_gone(repo, make):
    write(repo, {"wip.txt": "mine\n"})
    parent = make("parent")
    write(parent.root, {"wip.txt": "the parent's\n"})
    fork = make("fork", parent)
    write(fork.root, {"made.txt": "the fork's"})
    remove(parent)
    parent.checkpoints.remove()
    assert applied(fork) == {"made.txt": "added", "wip.txt": "modified"}


def test_only_the_repositorys_own_files_are_copied_in(repo, tmp_path):
    write(tmp_path, {"outside/secret": "secret"})
    write(repo, {"src/.env": "A=1", "src/.env.local": "B=2", "build/a": "a", "keys/codex/auth.json": "{}"})
    (repo / "build" / "out").symlink_to("../../outside")
    scope = scope_of(repo, private=(repo / "keys" / "codex",))
    for pattern in (
        "../outside/secret",
        f"{tmp_path}/outside",
        "build/out/secret",
        ".git/config",
        "keys",
        "**/.env",
        ".",
    ):
        with refused("invalid_request"):
            expand_pattern(pattern, repo, scope)

    for pattern in ("*/.env*", "build"):
        for path in expand_pattern(pattern, repo, scope):
            copy_in(path, repo, tmp_path / "copy")
    copied = contents(tmp_path / "copy")
    assert copied.keys() == {"src/.env", "src/.env.local", "build/a", "build/out"}
    assert copied["build/out"] == str(tmp_path / "outside")


def _cleans(root):
    git(root, "clean", "-qfd")
    git(root, "checkout", "-q", "HEAD", "--", ".")


def _stashes_and_edits(root):
    git(root, "stash", "-qu")
    edit(root / "poem.txt", "line 18", "by the agent")


@pytest.mark.parametrize("agent", [_cleans, _stashes_and_edits])
@pytest.mark.parametrize("dry_run", [False, True])
def test_apply_names_the_users_uncommitted_work_that_it_would_discard(repo, make, agent, dry_run):
    write(repo, {"notes.md": "mine"})
    edit(repo / "poem.txt", "line 2\n", "by the user\n")
    (repo / "src" / "app.py").unlink()
    worktree, files = make(), contents(repo)
    agent(worktree.root)
    write(worktree.root, {"made.txt": "made"})

    with refused("changes_conflict") as conflict:
        applied(worktree, dry_run=dry_run)

    assert conflict.value.problem.context["paths"] == ["notes.md", "poem.txt", "src/app.py"]
    assert contents(repo) == files


def test_apply_lets_the_agent_build_on_the_users_work_and_keeps_what_it_replaces(repo, make):
    write(repo, {"notes.md": "mine\n", "scratch": "mine too"})
    edit(repo / "poem.txt", "line 2\n", "by the user\n")
    worktree, files = make(), contents(repo)
    (worktree.root / "notes.md").rename(worktree.root / "src" / "notes.md")
    edit(worktree.root / "poem.txt", "by the user", "reworded")
    write(worktree.root, {"src/app.py": "print(2)\n", "key": "secret"})
    (worktree.root / "key").chmod(0o600)
    for folder in (repo, worktree.root):
        (folder / "scratch").unlink()
    del files["scratch"]

    planned = applied(worktree, dry_run=True)
    assert contents(repo) == files and trashed(trash_of(worktree)) == {}
    assert applied(worktree) == planned and contents(repo) == contents(worktree.root)
    assert trashed(trash_of(worktree)) == {name: files[name][0] for name in ("notes.md", "poem.txt")}
    assert (repo / "key").stat().st_mode & 0o777 == 0o600


def _in_a_submodule(repo):
    new_repository(repo / "module", {"lib.py": "1"})
    commit(repo)
    return "module/lib.py"


def _skip_worktree(repo):
    git(repo, "update-index", "--skip-worktree", "poem.txt")
    return "poem.txt"


def _assume_unchanged(repo):
    git(repo, "update-index", "--assume-unchanged", "poem.txt")
    return "poem.txt"


@pytest.mark.parametrize("hide", [_in_a_submodule, _skip_worktree, _assume_unchanged])
def test_an_edit_that_git_status_hides_is_unsaved_and_goes_to_the_trash(repo, make, hide):
    path = hide(repo)
    worktree = make()
    assert find_unsaved_work(worktree) == []
    write(worktree.root, {path: "a day's work", "node_modules/a": "made again"})
    assert git(worktree.root, "status", "-s") == "" and find_unsaved_work(worktree) == [path]
    remove(worktree)
    assert trashed(trash_of(worktree)) == {path: b"a day's work"}


def test_the_users_draft_is_saved_only_while_their_file_or_a_commit_has_it(repo, make):
    edit(repo / "poem.txt", "line 2\n", "a draft\n")
    write(repo, {"notes.md": "one\ntwo\n", "gone.md": "dropped by the agent\n"})
    worktree = make()
    (worktree.root / "gone.md").unlink()
    git(repo, "add", "gone.md")
    git(repo, "commit", "-qm", "Keep it")
    (repo / "gone.md").unlink()
    edit(repo / "poem.txt", "line 18", "and more")
    write(repo, {"notes.md": "one\nmore\ntwo\n"})
    assert find_unsaved_work(worktree) == []

    git(repo, "reset", "-q", "--hard", "HEAD~")
    edit(repo / "poem.txt", "line 18", "another edit")
    write(repo, {"notes.md": "other notes\n"})
    assert find_unsaved_work(worktree) == ["gone.md", "notes.md", "poem.txt"]


def test_content_that_is_only_staged_is_unsaved(repo, make):
    worktree = make()
    write(worktree.root, {"poem.txt": "staged"})
    git(worktree.root, "add", "poem.txt")
    write(worktree.root, {"poem.txt": POEM})
    assert find_unsaved_work(worktree) == ["poem.txt (as staged)"]
    remove(worktree)
    assert trashed(trash_of(worktree)) == {".turnkeeper/staged/poem.txt": b"staged"}


def test_the_last_branch_with_the_users_commit_is_unsaved_and_comes_back_from_the_trash(repo, make):
    commit(repo, {"unpushed.txt": "mine"})
    unpushed, first, last = git(repo, "rev-parse", "HEAD").strip(), make("first"), make("last")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    assert find_unsaved_work(first) == []
    remove(first)
    assert find_unsaved_work(last) == [f"the commit {unpushed[:12]} (no branch but turnkeeper/last has it)"]
    remove(last)
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")

    entry = trash_of(last).entries()[0]
    (out := repo.with_name("out")).mkdir()
    assert restore(trash_of(last), Cause("restore"), entry, entry.record(), out).branches == [
        "turnkeeper/last"
    ]
    assert git(repo, "show", "turnkeeper/last:unpushed.txt") == "mine"


def test_ignored_output_is_unsaved_whatever_the_clock_says(repo, make, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda now=time.time: now() + 3600)
        worktree = make(set_up={"build/made": "by the set-up"})
    assert find_unsaved_work(worktree) == []
    write(worktree.root, {"build/results.csv": "a day's work", ".env": "A=1"})
    assert find_unsaved_work(worktree) == [".env", "build/"]
    write(repo, {".env": "A=1"})
    assert find_unsaved_work(worktree) == ["build/"]


@pytest.mark.parametrize("step", ["_collect", "close"])
def test_a_removal_that_is_killed_leaves_no_half_of_a_worktree(repo, make, monkeypatch, step):
    worktree, files = make(), contents(repo)
    write(worktree.root, {"made.txt": "made"})
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(TrashEntry, step, Mock(side_effect=KeyboardInterrupt))
        remove(worktree)
    settle(*trash_of(worktree).entries())

    with refused("workspace_invalid"):
        applied(worktree)
    assert contents(repo) == files and find_unsaved_work(worktree) == []
    remove(worktree)
    assert trashed(trash_of(worktree)) == {"made.txt": b"made"} and branches(repo) == ["main"]


def test_applied_work_is_saved_however_the_user_rewords_it_but_not_once_they_revert_it(repo, make):
    worktree = make()
    edit(worktree.root / "poem.txt", "line 2\n", "by the agent\n")
    write(worktree.root, {"made.py": "x=1\n"})
    applied(worktree)
    edit(repo / "poem.txt", "by the agent", "By the agent.")
    write(repo, {"made.py": "x = 1\n"})
    assert find_unsaved_work(worktree) == []

    write(repo, {"poem.txt": POEM.replace("line 18", "something else")})
    (repo / "made.py").unlink()
    assert find_unsaved_work(worktree) == ["made.py", "poem.txt"]
