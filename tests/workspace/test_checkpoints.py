import errno
import os
import shutil
import subprocess

import pytest
from workspace.repos import LIMIT, POEM, commit, contents, edit, git, new_repository, write

from turnkeeper.workspace.checkpoints import seeding
from turnkeeper.workspace.checkpoints.history import Patch
from turnkeeper.workspace.checkpoints.scanning import FOLDER_FACTOR
from turnkeeper.workspace.checkpoints.seeds import Seed
from turnkeeper.workspace.checkpoints.store import Checkpoints


def extracted(store, commit, folder):
    folder.mkdir()
    store.extract(commit, folder)
    return contents(folder)


def test_a_turn_shows_its_own_changes_and_the_users_git_is_untouched(repo, watch):
    write(repo, {"stashed.txt": "stashed"})
    git(repo, "stash", "-qu")
    write(repo, {"staged.txt": "staged", "notes.txt": "mine", ".env": "A=1"})
    git(repo, "add", "staged.txt")
    edit(repo / "poem.txt", "line 1\n", "the user's line\n")
    users_git = contents(repo / ".git")

    session = watch()
    with session.turn():
        edit(repo / "poem.txt", "line 20", "the agent's line")
        write(repo, {"new/file.bin": b"\0\1", "build/out.o": "ignored"})
        (repo / "notes.txt").unlink()

    patch = Patch(session.store.git, session.changes().files)
    assert [(file.path, file.status, file.additions, file.deletions) for file in patch.files()] == [
        ("new/file.bin", "added", None, None),
        ("notes.txt", "deleted", 0, 1),
        ("poem.txt", "modified", 1, 1),
    ]
    text, truncated = patch.readable(10_000)
    assert "+the agent's line" in text and "user's" not in text and not truncated
    assert patch.readable(60) == (text.splitlines(keepends=True)[0], True)
    assert contents(repo / ".git") == users_git


def test_the_sessions_diff_leaves_out_what_the_user_did_between_turns(repo, watch):
    session = watch()
    with session.turn():
        edit(repo / "poem.txt", "line 2\n", "first turn\n")
        write(repo, {"passing.txt": "soon gone", "kept.txt": "one\n"})
    edit(repo / "poem.txt", "line 10", "by the user")
    write(repo, {"users.txt": "by the user"})
    with session.turn():
        edit(repo / "poem.txt", "line 19", "second turn")
        write(repo, {"kept.txt": "two\n"})
        (repo / "passing.txt").unlink()

    assert session.changed() == {"kept.txt": "added", "poem.txt": "modified"}
    patch = Patch(session.store.git, session.changes().files).exact()
    assert b"by the user" not in patch
    subprocess.run(["git", "apply", "--reverse"], cwd=repo, input=patch, check=True)
    assert (repo / "poem.txt").read_text() == POEM.replace("line 10", "by the user")


def test_checkpoints_and_their_sum_start_few_processes(repo, watch, monkeypatch):
    def started(job):
        commands.clear()
        job()
        return list(commands)

    commands, run = [], subprocess.run
    session = watch()
    for number in range(3):
        with session.turn():
            write(repo, {f"build/{number}": "ignored", "untracked.txt": str(number)})
    monkeypatch.setattr(
        subprocess, "run", lambda words, **more: commands.append(words[2]) or run(words, **more)
    )
    assert started(Checkpoints(session.store.folder.parent).take) == ["status"]
    assert started(session.changes) == ["log", "diff-tree"]
    git(repo, "clean", "-qfdx")
    assert started(lambda: watch(name="later").store.take()) == ["rev-parse", "config", "status"]


def test_sessions_share_a_seed_that_never_changes_and_goes_with_the_last(repo, watch, tmp_path):
    first, second = watch(name="first"), watch(name="second")
    (seed,) = map(Seed, (tmp_path.resolve() / "seeds").iterdir())
    sown = contents(seed.folder)
    with first.turn():
        write(repo, {"poem.txt": "the first's", "made.txt": "made"})
    first.undo()
    with second.turn():
        (repo / "src" / "app.py").unlink()
    assert contents(seed.folder) == sown

    first.store.remove()
    seed.remove_if_unused()
    assert second.changed() == {"src/app.py": "deleted"} and second.undo().files
    git(repo, "rm", "-q", "--cached", "poem.txt")
    write(repo, {".git/info/exclude": "poem.txt\n"})
    assert watch(name="third").store.take().gaps.ignored == ["poem.txt"]
    second.store.remove()
    seed.remove_if_unused()
    assert not seed.folder.exists()


@pytest.mark.parametrize("objects", ["loose", "packed", "on another disk", "borrowed"])
def test_checkpoints_outlive_the_users_objects(repo, watch, tmp_path, monkeypatch, objects):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if objects == "packed":
        git(repo, "gc", "-q")
    elif objects == "on another disk":
        monkeypatch.setattr(seeding.share_objects, "__defaults__", (refuse,))
    folder = repo
    if objects == "borrowed":
        git(tmp_path, "clone", "-q", "--shared", str(repo), "clone")
        folder = tmp_path / "clone"
    files, session = contents(folder), watch(folder)
    with session.turn():
        (folder / "poem.txt").unlink()
    shutil.rmtree(repo / ".git" / "objects")

    assert extracted(session.store, session.store.steps()[0].before, tmp_path / "out") == files


def _crlf(repo):
    commit(repo, {".gitattributes": "*.bat text eol=crlf\n", "run.bat": b"a\r\nb\r\n"})


def _autocrlf(repo):
    git(repo, "config", "core.autocrlf", "true")
    commit(repo, {"run.bat": b"a\r\nb\r\n"})


def _filtered(repo):
    git(repo, "config", "filter.pointer.clean", "cksum")
    commit(repo, {".gitattributes": "*.big filter=pointer\n", "data.big": "the real content\n"})


def _unwatched(repo):
    git(repo, "update-index", "--assume-unchanged", "poem.txt")
    git(repo, "update-index", "--skip-worktree", "src/app.py")
    write(repo, {"poem.txt": "local", "src/app.py": "local"})


def _conflicted(repo):
    git(repo, "checkout", "-qb", "other")
    commit(repo, {"poem.txt": "theirs"})
    git(repo, "checkout", "-q", "main")
    commit(repo, {"poem.txt": "ours"})
    assert subprocess.run(["git", "merge", "other"], cwd=repo, capture_output=True).returncode


def _sparse(repo):
    commit(repo, {"docs/a.md": "a"})
    git(repo, "sparse-checkout", "set", "--sparse-index", "docs")


def _split(repo):
    write(repo, {"soon.txt": "intended"})
    git(repo, "add", "-N", "soon.txt")
    git(repo, "update-index", "--split-index")


def _without_commits(repo):
    shutil.rmtree(repo / ".git")
    git(repo, "init", "-q")


def _sha256(repo):
    shutil.rmtree(repo / ".git")
    git(repo, "init", "-q", "--object-format=sha256")
    commit(repo)


@pytest.mark.parametrize(
    "prepare",
    [_crlf, _autocrlf, _filtered, _unwatched, _conflicted, _sparse, _split, _without_commits, _sha256],
)
def test_a_checkpoint_holds_the_files_own_bytes_whatever_the_index_says(repo, watch, prepare):
    prepare(repo)
    # Old enough for git to trust the index without reading them.
    for name in contents(repo):
        os.utime(repo / name, (1e9, 1e9))
    subprocess.run(["git", "update-index", "-q", "--refresh"], cwd=repo, capture_output=True)
    files, session = contents(repo), watch()
    with session.turn():
        write(repo, dict.fromkeys(files, "overwritten"))
    session.undo()
    assert contents(repo) == files


def test_what_is_left_out_is_named(repo, watch):
    commit(repo, {"tracked.bin": "x" * LIMIT * 2})
    session = watch()
    with session.turn():
        write(repo, {"huge.bin": "x" * (LIMIT + 1), "fits.bin": "x" * LIMIT, "tracked.bin": "y" * LIMIT * 2})
        new_repository(repo / "vendor" / "lib", {"a": "a"})
        (repo / "poem.txt").unlink()
        os.mkfifo(repo / "poem.txt")

    assert session.changed() == {"fits.bin": "added", "tracked.bin": "modified"}
    assert [item.path for item in session.changes().skipped] == ["huge.bin", "poem.txt", "vendor/lib/"]


def test_a_heavy_untracked_folder_is_left_out_and_its_neighbours_are_not(repo, watch):
    write(repo, {f"src/data/{number}.csv": "x" * LIMIT for number in range(FOLDER_FACTOR + 1)})
    session = watch()
    with session.turn():
        write(repo, {"src/new.py": "new", "src/data/more.csv": "more"})
    assert session.changed() == {"src/new.py": "added"}
    assert [item.path for item in session.changes().skipped] == ["src/data/"]


def test_ignore_rules_are_the_users_and_a_file_added_by_force_is_covered(repo, watch, scratch_user):
    write(scratch_user, {".config/git/ignore": "*.swp\n"})
    write(repo, {".git/info/exclude": "*.local\n", "build/keep.txt": "one"})
    session = watch()
    session.store.take()
    git(repo, "add", "-f", "build/keep.txt")
    with session.turn():
        write(repo, {"a.swp": "", "a.local": "", "build/other.txt": "", "build/keep.txt": "two"})
    assert session.changed() == {"build/keep.txt": "modified"}


@pytest.mark.parametrize("rules", [{}, {".gitignore": ""}])
def test_a_file_added_by_force_stays_covered_when_it_is_deleted_and_comes_back(repo, watch, rules):
    forced = {"build/keep.txt": "one", ".env": "one"}
    write(repo, {**forced, "build/other.txt": "ignored"})
    git(repo, "add", "-f", *forced)
    files, session = contents(repo), watch()
    with session.turn():
        write(repo, rules)
        for name in forced:
            (repo / name).unlink()
    session.undo()
    assert session.changed() == {}
    with session.turn():
        write(repo, dict.fromkeys(forced, "two"))
    session.undo()
    assert contents(repo) == files


def test_only_the_workspace_is_covered_and_nothing_private_in_it(repo, watch):
    write(repo, {"build/inside/a.txt": "a"})
    session = watch(repo / "src", private=(repo / "src" / "data",))
    with session.turn():
        write(repo, {"poem.txt": "another session's", "src/app.py": "ours", "src/data/token": "secret"})
    assert session.changed() == {"src/app.py": "modified"}
    assert list(watch(repo / "build" / "inside", "other").store.take().gaps.skipped) == ["build/inside/"]


def _half_made(folder):
    (folder / "scope.json").unlink()


def _seed_half_made(folder):
    (folder / "seed" / "scope.json").unlink()


def _locked(folder):
    (folder / "index.lock").touch()


def _spoiled(folder):
    for name in ("index", "latest.json"):
        (folder / name).unlink()
    write(folder, {"index": "cut", "latest.json": "{"})
    with open(folder / "marks", "a") as marks:
        marks.write('\n{"name":"turn1","si')


def _staged_but_not_committed(folder):
    git(folder, f"--git-dir={folder}", f"--work-tree={folder.parents[1] / 'repo'}", "add", "-A")


@pytest.mark.parametrize("crash", [_half_made, _seed_half_made, _locked, _spoiled, _staged_but_not_committed])
def test_checkpoints_go_on_after_a_crash(repo, watch, tmp_path, crash):
    first = watch()
    first.store.take()
    write(repo, {"poem.txt": "changed"})
    crash(first.store.folder)

    files, session = contents(repo), watch()
    with session.turn():
        write(repo, {"made.txt": "made"})
    assert session.changed() == {"made.txt": "added"}
    assert extracted(session.store, session.store.steps()[0].before, tmp_path / "out") == files
