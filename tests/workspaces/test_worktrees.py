import shutil

import pytest
from support import refused
from workspaces.repos import LIMIT, POEM, commit, contents, edit, git, new_repository, scope_of, write

from turnkeeper.workspace.copying import copy_in, matches
from turnkeeper.workspace.worktrees import Plan, Worktree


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


def applied(worktree, everything=False):
    return {file.path: file.status for file in worktree.apply(everything=everything)[0]}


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
    assert worktree.unsaved() == []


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


def test_apply_names_a_conflict_and_overwrites_not_even_an_ignored_file(repo, make):
    worktree = make()
    write(worktree.root, {"poem.txt": "theirs", "fine.txt": "fine", "notes": "theirs", "local": "theirs"})
    assert worktree.unsaved() == ["fine.txt", "local", "notes", "poem.txt"]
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
    assert worktree.unsaved() == ["made.txt"]
    applied(worktree)
    assert worktree.unsaved() == []
    git(repo, "clean", "-qf")
    assert worktree.unsaved() == ["made.txt", "wip.txt"]
    commit(worktree.root)
    assert worktree.unsaved() == []

    write(worktree.root, {"build/results.csv": "a day's work", "huge.bin": "x" * (LIMIT + 1)})
    assert worktree.unsaved() == ["build/", "huge.bin"]
    write(worktree.root, {"target/list.csv": "a day's work", "target/.gitignore": "*"})
    assert "target/list.csv" in worktree.unsaved()
    write(worktree.root, {"target/CACHEDIR.TAG": ""})
    assert worktree.unsaved() == ["build/", "huge.bin"]
    git(worktree.root, "checkout", "-q", "--detach")
    commit(worktree.root)
    assert any(path.startswith("HEAD") for path in worktree.unsaved())


def test_removal_leaves_only_a_branch_that_has_commits(repo, make):
    idle, busy, orphan = make("idle"), make("busy"), make("orphan")
    commit(busy.root, {"made.txt": "made"})
    for worktree in (idle, busy, idle):
        worktree.remove()
    assert branches(repo) == ["main", "turnkeeper/busy", "turnkeeper/orphan"]
    assert len(git(repo, "worktree", "list").splitlines()) == 2
    assert Worktree.of(idle.checkpoints.folder.parent) is None

    shutil.rmtree(repo)
    with refused("git_failed"):
        orphan.unsaved()
    orphan.remove()
    with refused("workspace_invalid"):
        applied(orphan)


def test_a_fork_carries_its_parents_work_after_the_parent_has_gone(repo, make):
    write(repo, {"wip.txt": "mine\n"})
    parent = make("parent")
    write(parent.root, {"wip.txt": "the parent's\n"})
    fork = make("fork", parent)
    write(fork.root, {"made.txt": "the fork's"})
    parent.remove()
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
            matches(pattern, repo, scope)

    for pattern in ("*/.env*", "build"):
        for path in matches(pattern, repo, scope):
            copy_in(path, repo, tmp_path / "copy")
    copied = contents(tmp_path / "copy")
    assert copied.keys() == {"src/.env", "src/.env.local", "build/a", "build/out"}
    assert copied["build/out"] == str(tmp_path / "outside")
