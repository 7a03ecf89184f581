"""Git in a real sandbox, and what of it reaches the repository outside."""

import shutil
import subprocess
import sys

import pytest
from sandbox.scratch_host import BWRAP, ScratchHost
from support import need, refused
from workspace.repos import commit, contents, git, new_repository, scope_of, write

from turnkeeper.workspace.clones.unsaved import find_own_refs
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.private_git.folder import PrivateGit
from turnkeeper.workspace.private_git.mounting import with_own_workspace
from turnkeeper.workspace.private_git.syncing import sync
from turnkeeper.workspace.regenerable import find_regenerable
from turnkeeper.workspace.snapshot.status import read_status
from turnkeeper.workspace.trash.entries import Cause, Trash
from turnkeeper.workspace.trash.restoring import restore
from turnkeeper.workspace.worktrees.unsaved import find_unsaved_work
from turnkeeper.workspace.worktrees.worktree import Plan, Worktree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs bubblewrap")
BRANCH = "turnkeeper/task"


class Agent:
    def __init__(self, host, folder, root, worktree=None):
        self.host = host
        self.folder = folder
        self.root = root
        self.worktree = worktree
        self.private = PrivateGit(folder)
        self.warning = ""

    def run(self, script, form="alone"):
        spec = self.host.spec(form, cwd=self.root, writable=(self.root,), storage=self.folder / "sandbox")
        result = self.host.run(with_own_workspace(spec, self.root), f"set -e; {script}")
        assert result.code == 0, result.out + result.err
        return result.out

    def sync(self):
        if self.private.needs_sync():
            self.warning = sync(self.private, BWRAP)

    def turn(self, script, form="alone"):
        self.sync()
        output = self.run(script, form)
        self.sync()
        return output


@pytest.fixture
def host(tmp_path, scratch_user):
    scratch = ScratchHost(tmp_path.resolve())
    scratch.variables["HOME"] = str(scratch_user)
    yield scratch
    scratch.close()


def start_worktree(host, checkout):
    plan = Plan(checkout=str(checkout), prefix="", common_dir=str(checkout / ".git"), copy=(), setup=None)
    worktree = Worktree(host.data / "ses_1", plan)
    worktree.create(scope_of(checkout), "ses_1", "task")
    worktree.begin(None)
    return Agent(host, host.data / "ses_1", worktree.root, worktree)


@pytest.fixture
def in_worktree(host, repo):
    """Makes the worktree when it is called, so that a test can prepare the repository first."""
    return lambda: start_worktree(host, repo)


@pytest.fixture
def in_clone(host, repo):
    root = host.data / "ses_1" / "worktree" / "repo"
    git(repo, "clone", "-q", repo, root)
    return Agent(host, root.parents[1], root)


def saving(name):
    return f"echo {name} > {name}; git add {name}; git commit -qm {name}"


def log(folder, revision="HEAD"):
    return git(folder, "log", "--format=%s", revision).splitlines()[:-1]


def users_commit(folder, name):
    write(folder, {name: name})
    git(folder, "add", name)
    git(folder, "commit", "-qm", name)


def test_commits_and_the_index_come_out_and_nothing_else_of_the_users_changes(repo, in_worktree):
    agent = in_worktree()
    kept = ("objects", "worktrees", "turnkeeper", "turnkeeper-kept")
    before = contents(repo, without=kept)

    agent.turn(
        f"{saving('a')}; {saving('b')}; git commit -q --amend -m c; git branch other; git tag -am v1 v1;"
        "git branch -f main; git config user.name Other; echo 1 >> a; git stash -q;"
        "echo staged > d; git add d; echo more >> d; git rm -q poem.txt; touch e; git add -N e"
    )

    assert log(repo, BRANCH) == ["c", "a"]
    assert git(repo, "log", "-1", "--format=%an <%ae>", BRANCH) == "Test <test@example.invalid>\n"
    assert git(agent.root, "status", "-sb") == f"## {BRANCH}\nAM d\nD  poem.txt\n?? e\n"
    assert git(agent.root, "show", ":d") == "staged\n"
    assert contents(repo, without=kept) == before
    assert git(repo, "fsck", "--no-dangling") == ""


def test_what_is_protected_in_the_worktree_is_so_at_the_checkouts_path_too(repo, host, in_worktree):
    root = in_worktree().root
    (root / ".codex").mkdir()
    spec = host.spec(cwd=root, writable=(root,), protected=(root / ".codex",))
    script = f"for path in allowed .codex/config.toml .git; do echo 1 >> {repo}/$path && echo $path; done"
    assert host.run(with_own_workspace(spec, root), script).out == "allowed\n"
    assert (root / "allowed").exists() and not (repo / "allowed").exists()


def test_a_turn_that_runs_no_git_needs_no_sync(in_worktree):
    agent = in_worktree()
    agent.run("echo 1 > file")
    assert not agent.private.needs_sync()
    agent.turn(saving("a"))
    agent.run("echo 2 > file; git log")
    assert not agent.private.needs_sync()


@pytest.mark.parametrize("place", ["worktree", "clone"])
def test_the_agents_hooks_and_settings_stay_in_the_sandbox(request, repo, tmp_path, place):
    git(repo, "config", "core.hooksPath", ".githooks")
    commit(repo, {".githooks/README": "hooks"})
    agent = (
        request.getfixturevalue("in_clone") if place == "clone" else request.getfixturevalue("in_worktree")()
    )
    ran = tmp_path / "ran"
    write(agent.root, {"hook": f"#!/bin/sh\ntouch {ran} /tmp/ran 2>/dev/null; exit 0\n"})
    agent.turn(
        f"chmod +x hook; d=$(git rev-parse --git-dir); mkdir -p $d/hooks; cp hook $d/hooks/pre-commit;"
        f"cp hook .githooks/pre-commit; git config core.fsmonitor {agent.root}/hook;"
        "git init -q inner; git -C inner -c user.name=a -c user.email=a@b commit -q --allow-empty -m a;"
        f"git -C inner config core.fsmonitor {agent.root}/hook; git add inner 2>/dev/null;"
        f"{saving('a')}; test -e /tmp/ran"
    )

    git(agent.root, "status")
    git(agent.root, "diff", "HEAD")
    git(agent.root, "commit", "-qa", "--allow-empty", "-m", "b")

    assert log(agent.root)[:2] == ["b", "a"]
    assert not ran.exists()


def test_the_agent_sees_the_users_branches_move_and_rebases_onto_one(repo, in_worktree):
    agent = in_worktree()
    agent.turn(saving("a"))
    users_commit(repo, "u")
    agent.turn("git rebase -q main")
    assert log(repo, BRANCH) == ["a", "u"]
    assert git(agent.root, "status", "-s") == ""


def test_head_follows_the_agent_to_another_branch_and_back(repo, in_worktree):
    agent = in_worktree()
    agent.turn(f"git switch -qc other; {saving('a')}")
    assert (log(agent.root), log(repo, BRANCH), git(agent.root, "status", "-s")) == (["a"], [], "")
    agent.turn(f"git switch -q {BRANCH}; git merge -q other")
    assert log(repo, BRANCH) == ["a"]
    assert git(agent.root, "status", "-sb") == f"## {BRANCH}\n"
    assert find_unsaved_work(agent.worktree) == []


def test_a_users_commit_in_the_worktree_reaches_the_agent_and_is_never_dropped(repo, in_worktree):
    agent = in_worktree()
    agent.turn(saving("a"))
    users_commit(agent.root, "u")
    assert agent.turn(f"git status -s; {saving('b')}") == ""
    assert log(repo, BRANCH) == ["b", "u", "a"]

    agent.turn("git reset -q --hard HEAD~2")
    assert log(repo, BRANCH) == ["b", "u", "a"]
    assert "has commits from outside the session" in agent.warning


def test_when_both_commit_the_branch_keeps_the_users_until_the_agent_has_rebased(repo, in_worktree):
    agent = in_worktree()
    agent.run(saving("a"))
    users_commit(agent.root, "u")
    agent.sync()
    tip = git(repo, "rev-parse", BRANCH)[:12]
    assert (log(repo, BRANCH), log(agent.root)) == (["u"], ["a"])
    assert f"merge {tip}" in agent.warning
    assert f"the branch {BRANCH}, as the session has it" in find_unsaved_work(agent.worktree)

    agent.turn(f"git rebase -q --autostash {tip}")
    assert (log(repo, BRANCH), agent.warning) == (["a", "u"], "")
    assert git(agent.root, "status", "-sb") == f"## {BRANCH}\n"


def test_the_branch_waits_while_the_user_has_it_checked_out(repo, in_worktree):
    agent = in_worktree()
    agent.turn(saving("a"))
    git(agent.root, "switch", "-q", "--detach")
    agent.turn(saving("b"))
    git(repo, "switch", "-q", BRANCH)
    agent.turn(saving("c"))
    assert (log(repo), git(repo, "status", "-s")) == (["b", "a"], "")
    assert "checked out elsewhere" in agent.warning

    git(repo, "switch", "-q", "main")
    users_commit(agent.root, "u")
    agent.sync()
    assert (log(repo, BRANCH), agent.warning) == (["u", "c", "b", "a"], "")


def test_stashes_and_other_branches_are_unsaved_work_and_go_to_the_trash(repo, host, in_worktree):
    agent = in_worktree()
    stash = "echo {0} > poem.txt; git stash -q"
    agent.turn(f"git switch -qc other; {saving('a')}; git switch -q -; {stash.format(1)}; {stash.format(2)}")
    git(repo, "gc", "-q", "--prune=now")
    assert find_unsaved_work(agent.worktree) == [
        "stash@{0}",
        "stash@{1}",
        "the branch other, as the session has it",
    ]
    assert git(repo, "for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/stash").split() == [
        "main",
        BRANCH,
    ]

    trash = Trash(host.data)
    agent.worktree.remove(trash, Cause("rm"))
    git(repo, "gc", "-q", "--prune=now")
    (entry,) = trash.entries()
    (host.root / "out").mkdir()
    branches = restore(trash, Cause("restore"), entry, entry.record(), host.root / "out").branches

    assert not agent.private.folder.exists()
    assert {git(repo, "show", f"{name}:poem.txt")[:2] for name in branches} == {"1\n", "2\n", "li"}


def test_pruning_the_checkout_spares_what_the_agents_stashes_and_branches_rest_on(repo, host, in_worktree):
    for name in ("used", "unused"):
        git(repo, "switch", "-qc", name, "main")
        users_commit(repo, name)
    git(repo, "switch", "-q", "main")
    agent = in_worktree()
    agent.turn(f"git switch -qc mine used; {saving('a')}; echo 1 >> used; git stash -q; git switch -q -")
    git(repo, "branch", "-qD", "used", "unused")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")

    script = "git switch -q mine; git stash pop -q; cat used; git log --format=%s -2; git branch -l '*used'"
    assert agent.turn(script) == "used1\na\nused\n"
    agent.worktree.remove(Trash(host.data), Cause("rm"))
    assert git(repo, "for-each-ref", "refs/turnkeeper-kept") == ""


def test_a_malformed_commit_is_refused_and_its_git_folder_goes_to_the_trash(repo, host, in_worktree):
    agent = in_worktree()
    agent.run(
        'printf "tree %s\\n\\nNo author" $(git write-tree)'
        "| git hash-object -t commit --literally -w --stdin > /tmp/id;"
        "cp /tmp/id $(git rev-parse --git-dir)/HEAD"
    )
    objects = contents(repo / ".git" / "objects")
    with refused("git_failed"):
        agent.sync()
    assert contents(repo / ".git" / "objects") == objects

    trash = Trash(host.data)
    agent.worktree.remove(trash, Cause("rm"))
    assert ".turnkeeper/session.git/HEAD" in [file.path for file in trash.entries()[0].record().files]


def test_a_merge_with_conflicts_is_seen_outside_and_can_be_concluded_there(repo, in_worktree):
    agent = in_worktree()
    commit(repo, {"poem.txt": "theirs"})
    agent.turn("echo ours > poem.txt; git commit -qam ours; git merge -q main || true")
    assert git(agent.root, "status", "-s") == "UU poem.txt\n"
    git(agent.root, "commit", "-qam", "merged")
    assert (
        agent.turn("git status -s; git log -1 --format=%p | wc -w; ! git rev-parse -q --verify MERGE_HEAD")
        == "2\n"
    )


def test_large_files_are_read_from_the_users_store_and_come_out_with_the_commit(repo, in_worktree):
    need(shutil.which("git-lfs"), "needs git-lfs")
    git(repo, "lfs", "install", "--local")
    commit(repo, {".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old"})
    agent = in_worktree()
    assert (
        agent.turn(f"rm old.bin; git checkout -q old.bin; cat old.bin; git status -s; {saving('new.bin')}")
        == "old"
    )
    assert read_status(Git(agent.root)) == []
    assert git(repo, "show", f"{BRANCH}:new.bin").startswith("version https://git-lfs")
    git(repo, "merge", "-q", BRANCH)
    assert (repo / "new.bin").read_text() == "new.bin\n"


def test_a_git_crypt_file_is_committed_encrypted(repo, in_worktree):
    need(shutil.which("git-crypt"), "needs git-crypt")
    git(repo, "crypt", "init")
    commit(repo, {".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "old.key": "old"})
    agent = in_worktree()
    assert agent.turn("touch old.key; git status -s") == ""
    agent.turn(f"{saving('new.key')}; echo 2 > b.key; git add b.key; echo 3 > b.key")
    assert git(repo, "cat-file", "blob", f"{BRANCH}:new.key").startswith("\0GITCRYPT")
    assert [(entry.path, entry.code) for entry in read_status(Git(agent.root))] == [("b.key", "AM")]


@pytest.mark.parametrize("checked_out", [False, True])
def test_submodules_are_updated_offline_and_are_not_the_sessions_files(
    repo, tmp_path, in_worktree, checked_out
):
    library = new_repository(tmp_path / "library", {"lib.py": "lib"})
    local = ("-c", "protocol.file.allow=always", "submodule", "-q")
    git(repo, *local, "add", library, "vendor/lib")
    commit(repo)
    agent = in_worktree()
    if checked_out:
        git(agent.root, *local, "update", "--init")
    shutil.rmtree(library)

    assert agent.turn("git submodule -q update --init; cat vendor/lib/lib.py; git status -s") == "lib"

    assert git(agent.root, "status", "-s") == ""
    assert list(agent.worktree.checkpoints.take().gaps.skipped) == ["vendor/lib/"]


def test_a_clones_branches_tags_and_stashes_come_out(in_clone):
    agent = in_clone
    base = git(agent.root, "rev-parse", "HEAD").strip()
    write(agent.root, {"poem.txt": "earlier"})
    git(agent.root, "stash", "-q")
    assert agent.run("git stash show --name-only", "confined") == "poem.txt\n"
    agent.turn(
        f"git switch -qc side; {saving('a')}; git tag v1; git switch -qc work main; git branch -qD main;"
        f"{saving('b')}; echo 1 > b; git stash push -qm later",
        "confined",
    )
    assert git(agent.root, "status", "-sb") == "## work\n"
    assert git(agent.root, "log", "-1", "--format=%s %an") == "b Turnkeeper\n"
    assert git(agent.root, "stash", "list").splitlines()[0] == "stash@{0}: On work: later"
    own = find_own_refs(Git(agent.root), base, {})
    assert sorted(own) == ["refs/heads/side", "refs/stash/0", "refs/stash/1", "refs/tags/v1"]


def test_an_editable_install_runs_the_worktrees_code_and_installing_leaves_the_users_alone(
    repo, host, in_worktree
):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    (packages,) = repo.glob(".venv/lib/*/site-packages")
    write(packages, {"app.pth": f"{repo}/src\n"})
    write(repo, {".venv/.gitignore": "*", "node_modules/left/index.js": "1"})
    host.variables |= {"VIRTUAL_ENV": str(repo / ".venv"), "PATH": f"{repo}/.venv/bin:/usr/bin:/bin"}
    agent = in_worktree()
    before = contents(repo)

    output = agent.turn(
        f"echo 'print(2)' > src/app.py; python -B -c 'import app'; touch {packages}/new.py node_modules/new;"
        "cat node_modules/left/index.js; git commit -qam two; git status -s"
    )

    assert output == "2\n1"
    assert contents(repo) == before
    assert find_unsaved_work(agent.worktree) == []
    assert find_regenerable(Git(agent.root)) == []


@pytest.mark.parametrize("kind", ["sha256", "shallow", "borrowing", "sparse", "split index", "odd name"])
def test_it_works_in_any_kind_of_repository(repo, host, kind):
    users_commit(repo, "u")
    checkout = host.root / ('a "b"\\\né' if kind == "odd name" else "checkout")
    options = {"shallow": ["--depth=1"], "borrowing": ["--reference", repo], "sparse": ["--sparse"]}
    if kind == "sha256":
        new_repository(checkout, {"poem.txt": "old"}, "--object-format=sha256")
    else:
        git(repo, "clone", "-q", *options.get(kind, ()), f"file://{repo}", checkout)
    if kind == "split index":
        git(checkout, "config", "core.splitIndex", "true")
        git(checkout, "update-index", "--split-index")
    agent = start_worktree(host, checkout)

    output = agent.turn(f"git status -s; {saving('a')}; echo 1 > poem.txt; git stash -q; git mv a 'b c'")

    assert output == ""
    assert git(checkout, "log", "-1", "--format=%s", BRANCH) == "a\n"
    assert git(agent.root, "status", "-s") == 'R  a -> "b c"\n'
