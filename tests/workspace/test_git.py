import contextlib
import os
import subprocess

import pytest
from support import need, refused
from workspace.repos import commit, git, new_repository, write

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.git import Git, Repository, find_git

READING = [("status", "-v", "-v"), ("diff", "HEAD"), ("log", "-p"), ("show",), ("hash-object", "poem.txt")]
WRITING = [("add", "-u"), ("commit", "-qam", "More"), ("checkout-index", "-af")]


def arm(folder, tmp_path):
    """Name a program in every place where git takes one. Returns the file that it leaves if it runs."""
    ran, program = tmp_path / "ran", tmp_path / "program"
    program.write_text(f"#!/bin/sh\necho $0 $@ >> {ran}\nexit 1\n")
    program.chmod(0o755)
    name = f"{folder.name}.dotted=name"
    keys = ["core.fsmonitor", "diff.external", f"diff.{name}.textconv", f"diff.{name}.command"]
    for key in (*keys, f"filter.{name}.clean", f"filter.{name}.smudge"):
        git(folder, "config", key, str(program))
    for hook in ("post-index-change", "pre-commit", "reference-transaction", "post-checkout"):
        (folder / ".git" / "hooks").mkdir(exist_ok=True)
        (folder / ".git" / "hooks" / hook).symlink_to(program)
    write(folder, {".gitattributes": f"* filter={name} diff={name}\n"})
    return ran


@pytest.mark.parametrize("place", ["repository", "submodule"])
def test_nothing_that_a_repository_names_is_run(repo, watch, tmp_path, place):
    armed = repo
    if place == "submodule":
        armed = new_repository(repo / "inner", {"poem.txt": "old\n"})
        commit(repo, {".gitmodules": '[submodule "inner"]\npath = inner\nurl = ./inner\nignore = none\n'})
    ran = arm(armed, tmp_path)
    write(armed, {"poem.txt": "new\n"})

    session = watch()
    with session.turn():
        write(repo, {"made.txt": "made"})
    session.undo()
    for command in READING:
        Git(repo).run(*command)
    for command in WRITING:
        with contextlib.suppress(TurnkeeperError):
            Git(repo).run(*command)

    assert not ran.exists(), ran.read_text()
    subprocess.run(["git", "status"], cwd=repo, capture_output=True)
    assert ran.exists(), "plain git runs it"


@pytest.mark.parametrize("included", [False, True], ids=["in the config", "only for the new branch"])
def test_no_hook_that_the_config_names_is_run(repo, tmp_path, monkeypatch, included):
    new_git = need(os.environ.get("TURNKEEPER_TEST_NEW_GIT"), "needs git 2.56 in TURNKEEPER_TEST_NEW_GIT")
    monkeypatch.setattr("turnkeeper.workspace.git.find_git", lambda: new_git)
    ran = tmp_path / "ran"
    config = repo / ".git" / ("hooks.config" if included else "config")
    git(repo, "config", "includeIf.onbranch:own.path", "hooks.config")
    git(repo, "config", "-f", config, "hook.lint.command", f"echo >> {ran}")
    for event in ("reference-transaction", "post-checkout", "post-index-change"):
        git(repo, "config", "-f", config, "--add", "hook.lint.event", event)

    Git(repo).run("worktree", "add", "-b", "own", str(tmp_path / "own"))
    Git(tmp_path / "own").run("update-ref", "refs/heads/other", "HEAD")

    assert not ran.exists()
    subprocess.run([new_git, "branch", "third"], cwd=tmp_path / "own", check=True)
    assert ran.exists(), "plain git runs it"


def test_a_git_on_the_callers_path_is_not_run(repo, monkeypatch):
    write(repo, {"bin/git": "#!/bin/sh\necho planted\n"})
    (repo / "bin" / "git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{repo}/bin:{os.environ['PATH']}")
    find_git.cache_clear()
    assert Git(repo).text("version").startswith("git version")


def test_reading_leaves_a_stale_index_alone(repo):
    os.utime(repo / "poem.txt", (1, 1))
    index = (repo / ".git" / "index").read_bytes()
    for command in READING:
        Git(repo).run(*command)
    assert (repo / ".git" / "index").read_bytes() == index


def test_a_repository_is_found_from_inside_but_not_through_a_moved_working_tree(repo, tmp_path):
    assert Repository.find(repo / "src") == Repository(repo, repo / ".git", repo / ".git")
    (tmp_path / "plain" / ".git").mkdir(parents=True)
    assert Repository.find(tmp_path / "plain") is None
    odd = new_repository(tmp_path / "two\nlines", {})
    assert Repository.find(odd).root == odd
    git(repo, "config", "core.worktree", str(tmp_path / "plain"))
    with refused("git_failed"):
        Repository.find(repo)
