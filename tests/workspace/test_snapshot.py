import contextlib
import os
import shutil
import sys

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refused
from workspace.trees import EVERY_KIND_OF_WORK, START, appearance, clones, on_disk, sh

from turnkeeper.workspace.git import Git
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.capture import capture
from turnkeeper.workspace.snapshot.objects import measure_unpacked
from turnkeeper.workspace.snapshot.restore import restore
from turnkeeper.workspace.snapshot.state import TreeState, WorkFile, decode_path, encode_path

CONFLICT = """
    git switch -qc other; echo theirs > both; git rm -q edited; git commit -qam Theirs
    git switch -q main; echo ours > both; echo ours > edited; git commit -qam Ours
    git merge other || true
"""


@pytest.fixture
def blobs(tmp_path):
    return Blobs(tmp_path / "blobs")


def carry(source, target, blobs, **options):
    state = msgspec.json.decode(msgspec.json.encode(capture(source, blobs).state), type=TreeState)
    return restore(state, blobs, target, **options)


@pytest.mark.parametrize(
    "work",
    [
        pytest.param(EVERY_KIND_OF_WORK, id="every kind"),
        pytest.param("true", id="clean"),
        pytest.param("git switch -q --detach; git rm -qr folder; git commit -qm Loose", id="detached"),
        pytest.param("git switch -qc next -t origin/main; git commit -qm 1 --allow-empty", id="upstream"),
        pytest.param(
            r"echo 1 > $(printf 'caf\351'); git add .; echo 2 > $(printf '\377')",
            id="not UTF-8",
            marks=pytest.mark.skipif(sys.platform == "darwin", reason="APFS refuses such names"),
        ),
    ],
)
def test_work_is_restored_as_it_was_and_its_source_stays_byte_for_byte(tmp_path, blobs, work):
    source, target = clones(tmp_path)
    sh(source, f"{work}\ntouch deep/kept")
    before = on_disk(source, skip=())
    for _ in range(2):
        assert carry(source, target, blobs) == target
        assert appearance(target) == appearance(source)
    assert on_disk(source, skip=()) == before
    assert not (target / "ignored.log").exists()


def test_a_merge_with_conflicts_can_be_finished_on_the_other_side(tmp_path, blobs):
    source, target = clones(tmp_path)
    sh(source, CONFLICT)
    carry(source, target, blobs)
    assert appearance(target) == appearance(source)
    assert sh(target, "git commit -qam Merged; git show -s --format=%s HEAD^1 HEAD^2") == b"Ours\nTheirs\n"


@pytest.mark.parametrize(
    "start",
    [
        START + EVERY_KIND_OF_WORK,
        "git init -qb new --object-format=sha256; echo 1 > a; git add a; echo 2 > b",
    ],
    ids=["no remote", "no commit"],
)
def test_a_repository_that_was_never_pushed_needs_only_an_empty_folder(tmp_path, blobs, start):
    source, target = tmp_path / "source", tmp_path / "target"
    sh(source, start)
    target.mkdir()
    carry(source, target, blobs)
    assert appearance(target) == appearance(source)


def test_a_folder_that_is_no_repository_goes_whole_and_overwrites_nothing(tmp_path, blobs, monkeypatch):
    source, target = tmp_path / "source", tmp_path / "target"
    sh(source, "mkdir a; echo 1 > a/b; ln -s a c; echo '*.log' > .gitignore; echo 1 > ignored.log")
    sh(target, "echo mine > c")
    with refused("handoff_conflict"):
        carry(source, target, blobs)
    (target / "c").unlink()
    state = capture(source, blobs).state
    with killed_at(monkeypatch, "file"):
        restore(state, blobs, target)
    carry(source, target, blobs)
    assert on_disk(target, skip=()) == on_disk(source, skip=("ignored.log",))


def test_a_subfolder_takes_its_repository_along_into_a_clone_that_has_moved_on(tmp_path, blobs):
    source, target = clones(tmp_path)
    sh(source, "echo more >> edited; echo new > deep/new")
    sh(tmp_path, "cd origin; echo later > later; git add .; git commit -qm Later; cd ../target; git pull -q")
    assert carry(source / "deep", target, blobs) == target / "deep"
    assert on_disk(target) == on_disk(source)


@pytest.mark.parametrize(
    ("local", "named"),
    [
        ("echo mine >> deep/kept", "deep/kept"),
        ("echo mine > new; git add new", "new"),
        ("echo mine > empty", "empty"),
        ("echo mine > committed; echo committed >> .git/info/exclude", "committed"),
        ("echo mine > folder/ignored.too", "folder/ignored.too"),
        ("git update-index --assume-unchanged edited; echo mine >> edited", "edited"),
        (
            "git switch -qc feature/naïve; git commit -qm Mine --allow-empty; git switch -q main",
            "feature/naïve",
        ),
        ("git switch -q --detach; git commit -qm Mine --allow-empty", "detached"),
        ("git worktree add -q -b feature/naïve ../second", "another worktree"),
    ],
)
def test_local_work_is_named_and_left_alone(tmp_path, blobs, local, named):
    source, target = clones(tmp_path)
    sh(source, EVERY_KIND_OF_WORK)
    sh(target, local)
    before = appearance(target)
    with refused("handoff_conflict") as conflict:
        carry(source, target, blobs)
    assert named in conflict.value.problem.detail
    assert appearance(target) == before


def test_another_branch_name_gets_past_local_commits(tmp_path, blobs):
    source, target = clones(tmp_path)
    sh(source, "echo more >> edited")
    sh(target, "git commit -qm Mine --allow-empty")
    carry(source, target, blobs, branch="moved")
    assert sh(target, "git status -sb; git show -s --format=%s main") == b"## moved\n M edited\nMine\n"


def test_a_repository_without_the_base_or_without_kinship_is_refused(tmp_path, blobs):
    source, _ = clones(tmp_path)
    sh(tmp_path / "other", "git init -q; git commit -qm Other --allow-empty")
    for folder in (source, tmp_path / "origin"):
        with refused("handoff_wrong_repository"):
            carry(folder, tmp_path / "other", blobs)


def test_a_restore_that_fails_half_way_is_taken_back(tmp_path, blobs):
    source, target = clones(tmp_path)
    sh(source, EVERY_KIND_OF_WORK)
    state, before = capture(source, blobs).state, appearance(target)
    state.files.append(WorkFile("new/" + "n" * 300, state.blobs[-1]))
    with refused("workspace_invalid"):
        restore(state, blobs, target)
    assert appearance(target) == before


class Killed(Exception):
    pass


@contextlib.contextmanager
def killed_at(monkeypatch, step):
    """From the step on, as after `kill -9`, nothing more is written. A file is left half-way."""
    dead = []

    def mortal(real, name_of, last_act=lambda *_: None):
        def call(*arguments, **options):
            if not dead and name_of(*arguments) == step:
                last_act(*arguments)
                dead.append(True)
            if dead:
                raise Killed
            return real(*arguments, **options)

        return call

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        half = mortal(shutil.copyfileobj, lambda *_: "file", lambda source, to: to.write(source.read(1)))
        patch.setattr(shutil, "copyfileobj", half)
        patch.setattr(Git, "attempt", mortal(Git.attempt, lambda _, *words: " ".join(words[:2])))
        patch.setattr(os, "unlink", mortal(os.unlink, lambda *_: None))
        yield
        pytest.fail("it was not killed")


@pytest.mark.parametrize(
    ("work", "step"),
    [
        (EVERY_KIND_OF_WORK, "update-index -z"),
        (EVERY_KIND_OF_WORK, "file"),
        (EVERY_KIND_OF_WORK, "symbolic-ref -m"),
        (CONFLICT, "symbolic-ref -m"),
    ],
    ids=["checked out", "inside a file", "before HEAD moves", "after HEAD has moved"],
)
def test_a_restore_that_was_killed_is_finished_by_the_next(tmp_path, blobs, monkeypatch, work, step):
    source, target = clones(tmp_path)
    sh(source, work)
    state = capture(source, blobs).state
    with killed_at(monkeypatch, step):
        restore(state, blobs, target)
    restore(state, blobs, target)
    assert appearance(target) == appearance(source)
    assert (target / ".git/MERGE_HEAD").exists() == (work == CONFLICT)
    assert not list(target.glob(".git/turnkeeper*"))


def test_what_the_user_did_after_a_killed_restore_is_named_and_kept(tmp_path, blobs, monkeypatch):
    source, target = clones(tmp_path)
    sh(source, EVERY_KIND_OF_WORK)
    state = capture(source, blobs).state
    with killed_at(monkeypatch, "update-ref -m"):
        restore(state, blobs, target)
    sh(target, "echo mine > edited; echo mine > committed; echo mine > both; git add both; rm both")
    sh(target, ": > .git/index.lock")
    with refused("handoff_conflict") as locked:
        restore(state, blobs, target)
    assert "index.lock" in locked.value.problem.hint
    (target / ".git/index.lock").unlink()
    with refused("handoff_conflict") as conflict:
        restore(state, blobs, target)
    assert "both, edited" in conflict.value.problem.detail
    assert sh(target, "git status -s") == b"MD both\n M edited\n?? committed\n"
    assert sh(target, "cat edited committed; git show :both") == b"mine\n" * 3


def test_a_later_capture_packs_only_the_newer_commits(tmp_path, blobs):
    source, target = clones(tmp_path)
    sh(source, "git commit -qm First --allow-empty")
    first = capture(source, blobs)
    sh(source, EVERY_KIND_OF_WORK)
    second = capture(source, blobs, after=first.state)
    assert len(second.commits) == 1
    restore(second.state, blobs, target)
    assert appearance(target) == appearance(source)


def test_what_stays_behind_is_named(tmp_path, blobs):
    source, _ = clones(tmp_path)
    sh(source, "git -c protocol.file.allow=always submodule -q add ../origin module; git init -q nested")
    sh(source, "echo 1 > ignored.log; echo 1 > skip; git update-index --assume-unchanged edited")
    found = capture(source, blobs, exclude=lambda root, path: path == "skip")
    assert {item.path for item in found.left_out} == {"module", "nested/", "ignored.log", "skip", "edited"}
    assert [file.path for file in found.state.files] == [".gitmodules"]


def test_sizes_are_those_after_unpacking(tmp_path, blobs):
    source, target = clones(tmp_path)
    sh(source, "seq 50000 > a; cp a b; echo >> b; cp b c; git add .; git commit -qm Large")
    found = capture(source, blobs)
    sizes = sh(
        source, f"printf '%s\\n' {' '.join(found.objects)} | git cat-file --batch-check='%(objectsize)'"
    )
    with blobs.path(found.state.history.packs[0]).open("rb") as pack:
        assert measure_unpacked(pack, "sha1", 10**9) == sum(map(int, sizes.split()))
    with refused("handoff_too_large"):
        restore(found.state, blobs, target, limit=700_000)


@pytest.mark.parametrize(
    "path",
    ["../x", "/etc/x", "a//b", "a/./b", ".git/hooks/x", "a/.GIT/config", ".g\u200cit/x", "%2E%2E/x", "a%00"],
)
def test_a_path_cannot_leave_the_work_tree_or_enter_a_git_folder(path):
    with pytest.raises(ValueError, match="escapes"):
        WorkFile(path)


@given(st.lists(st.sampled_from([b"%", b"4", b"f", b"\xff", "é".encode(), b"\xc3"])).map(b"".join))
def test_any_name_survives_its_spelling(raw):
    name = raw.decode(errors="surrogateescape")
    assert decode_path(encode_path(name).encode().decode()) == name


def test_a_submodule_keeps_its_staged_commit_and_its_contents_are_left_alone(tmp_path, blobs):
    sh(tmp_path / "library", "git init -q; echo 1 > code; git add .; git commit -qm One")
    git = "git -c protocol.file.allow=always"
    source, target = clones(tmp_path, f"{START}{git} submodule -q add ../library; git commit -qm Library")
    sh(tmp_path, f"for clone in source target; do {git} -C $clone submodule -q update --init; done")
    sh(source, "git -C library commit -qm Two --allow-empty; git add library")
    sh(target, "echo mine > library/code")
    carry(source, target, blobs)
    assert sh(target, "git ls-files -s") == sh(source, "git ls-files -s")
    assert (target / "library/code").read_text() == "mine\n"


def test_no_hook_or_filter_runs_on_either_side(tmp_path, blobs):
    source, target = clones(tmp_path)
    sh(source, f"{EVERY_KIND_OF_WORK}\necho '* filter=any' > .gitattributes; git add .gitattributes")
    sh(source, "git commit -qm Filter .gitattributes")
    for clone in (source, target):
        sh(
            clone,
            f"""
            printf '#!/bin/sh\\ntouch {tmp_path}/ran; cat' > .git/run; chmod +x .git/run; mkdir -p .git/hooks
            for hook in post-index-change reference-transaction; do cp .git/run .git/hooks/$hook; done
            for side in clean smudge; do git config filter.any.$side "$PWD/.git/run"; done
            """,
        )
    carry(source, target, blobs)
    assert on_disk(target) == on_disk(source) and not (tmp_path / "ran").exists()
    sh(target, "git add edited < /dev/null")
    assert (tmp_path / "ran").exists()


def test_a_folder_that_its_repository_ignores_goes_by_itself(tmp_path, blobs):
    source, _ = clones(tmp_path)
    sh(source, "echo more >> edited; mkdir ignored-notes; echo 1 > ignored-notes/a")
    state = capture(source / "ignored-notes", blobs).state
    assert (state.history, [file.path for file in state.files]) == (None, ["a"])


def test_a_shallow_clone_names_its_edge_as_the_base(tmp_path, blobs):
    _, target = clones(tmp_path, f"{START}git commit -qm Second --allow-empty")
    sh(tmp_path, 'git clone -q --depth 1 "file://$PWD/origin" shallow')
    sh(tmp_path / "shallow", f"git remote remove origin\n{EVERY_KIND_OF_WORK}")
    carry(tmp_path / "shallow", target, blobs)
    assert appearance(target) == appearance(tmp_path / "shallow")
