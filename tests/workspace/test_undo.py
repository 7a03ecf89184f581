import errno
import itertools
import os
import random
import shutil
import subprocess
import time
import tracemalloc
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from support import refused
from workspace.repos import LIMIT, POEM, contents, edit, git, trashed, write

from turnkeeper.workspace.checkpoints import ignored, undoing
from turnkeeper.workspace.checkpoints.steps import end_turn
from turnkeeper.workspace.checkpoints.store import Mark
from turnkeeper.workspace.trash import rewriting
from turnkeeper.workspace.trash.entries import Cause

NAMES = [
    "a",
    "a/b",
    "a/b/c",
    "-x",
    "sp ace/日本",
    "new\nline",
    ":(top)*",
    os.fsdecode(b"latin-\xe9"),
    "src",
    "poem.txt",
]


def disturb(folder, chance):
    """One change of any kind, such as a folder that becomes a link."""
    path = folder / chance.choice(NAMES)
    for parent in reversed(path.relative_to(folder).parents[:-1]):
        if (folder / parent).is_symlink() or (folder / parent).is_file():
            (folder / parent).unlink()
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = chance.choice(["file", "program", "link", "nothing"])
    if kind == "link":
        path.symlink_to(chance.choice(["src", "/nowhere", ".."]))
    elif kind != "nothing":
        path.write_bytes(chance.randbytes(chance.choice([0, 8])))
        path.chmod(0o755 if kind == "program" else 0o644)


def test_any_turn_can_be_undone_and_the_undo_undone(repo, watch):
    session, chance = watch(), random.Random(4)
    for _ in range(20):
        disturb(repo, chance)
        before = contents(repo)
        with session.turn():
            while contents(repo) == before or chance.random() < 0.7:
                disturb(repo, chance)
        after = contents(repo)
        if after != before:
            assert not session.undo().redone and contents(repo) == before
            assert session.undo().redone and contents(repo) == after


def test_later_edits_and_permissions_are_kept(repo, watch):
    (repo / "poem.txt").chmod(0o600)
    session = watch()
    with session.turn():
        edit(repo / "poem.txt", "line 2\n", "by the agent\n")
        write(repo, {"deep/er/made.txt": "made"})
    edit(repo / "poem.txt", "line 18", "by the user")
    write(repo, {"later.txt": "later"})

    files = session.undo().files

    assert [(file.path, file.status) for file in files] == [
        ("deep/er/made.txt", "deleted"),
        ("poem.txt", "modified"),
    ]
    assert (repo / "poem.txt").read_text() == POEM.replace("line 18", "by the user")
    assert (repo / "poem.txt").stat().st_mode & 0o777 == 0o600
    assert (repo / "later.txt").exists() and not (repo / "deep").exists()
    assert session.changed() == {}


def test_a_conflict_is_named_and_no_file_is_changed(repo, watch, tmp_path):
    session = watch()
    with session.turn():
        edit(repo / "poem.txt", "line 2\n", "by the agent\n")
        write(repo, {"made.txt": "made", "harmless.txt": "made"})
        shutil.rmtree(repo / "src")
    edit(repo / "poem.txt", "by the agent", "by the user")
    write(repo, {"made.txt": "built upon"})
    (tmp_path / "outside").mkdir()
    (repo / "src").symlink_to(tmp_path / "outside")
    files = contents(repo)

    with refused("changes_conflict") as conflict:
        session.undo()

    assert conflict.value.problem.context["paths"] == ["made.txt", "poem.txt", "src/app.py"]
    assert contents(repo) == files and not os.listdir(tmp_path / "outside")


def test_a_file_that_only_came_into_view_is_not_deleted(repo, watch):
    write(repo, {".env": "KEY=1", "build/out": "built", "huge.log": "x" * (LIMIT + 1)})
    session = watch()
    with session.turn():
        write(repo, {".gitignore": "", "huge.log": "trimmed"})

    undone = session.undo()

    assert [file.path for file in undone.files] == [".gitignore"]
    assert [item.path for item in undone.skipped] == ["huge.log"]
    assert {".env", "build/out", "huge.log"} <= contents(repo).keys()


def test_an_earlier_turn_is_undone_only_by_name(repo, watch):
    session = watch()
    with session.turn():
        write(repo, {"made.txt": "made"})
    with session.turn():
        pass
    with refused("nothing_to_undo") as nothing:
        session.undo()
    assert "--turn turn1" in nothing.value.problem.hint
    session.turns += 1
    with refused("nothing_to_undo"):
        session.undo()
    assert (repo / "made.txt").exists()
    assert session.undo("turn1").turn_id == "turn1" and not (repo / "made.txt").exists()


def permissions(path):
    return path.stat().st_mode & 0o777


def reasons(undone):
    return {item.path: item.reason for item in undone.skipped}


def test_an_undo_that_was_not_recorded_is_completed_and_not_reversed(repo, watch):
    before, session = contents(repo), watch()
    with session.turn():
        write(repo, {"poem.txt": "changed", "src/app.py": "changed"})
    after = contents(repo)
    undoing.undo(session.store, "turn1", None, session.trash, Cause("undo"))
    write(repo, {"later.txt": "the user's"})
    later = {"later.txt": contents(repo)["later.txt"]}

    session.undo()
    assert contents(repo) == before | later
    session.undo()
    assert contents(repo) == after | later


@pytest.mark.parametrize("links", [True, False])
def test_an_undo_that_is_killed_at_any_point_is_taken_back_whole(repo, watch, monkeypatch, links):
    def dying(real):
        def call(*arguments, **more):
            if next(calls) == point:
                os._exit(9)
            return real(*arguments, **more)

        return call

    if not links:
        monkeypatch.setattr(os, "link", Mock(side_effect=OSError(errno.EPERM, "No hard links")))
    write(repo, {"becomes-a-folder": "mine"})
    before, session = contents(repo), watch()
    with session.turn():
        (repo / "becomes-a-folder").unlink()
        shutil.rmtree(repo / "src")
        write(repo, {"poem.txt": "changed", "becomes-a-folder/made": "made"})
        (repo / "src").symlink_to("poem.txt")
    after = contents(repo)
    for point in itertools.count():
        if (child := os.fork()) == 0:
            calls = itertools.count()
            rewriting.os = SimpleNamespace(**vars(os))
            for name in ("rename", "link", "unlink", "rmdir", "open"):
                setattr(rewriting.os, name, dying(getattr(os, name)))
            try:
                session.undo()
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        for entry in session.trash.entries():
            rewriting.settle(entry)
        assert contents(repo) == (after if killed else before), point
        if not killed:
            break
    assert point > 10 and trashed(session.trash)["becomes-a-folder/made"] == b"made"


def test_nothing_is_overwritten_when_it_cannot_be_kept(repo, watch, monkeypatch):
    session = watch()
    with session.turn():
        write(repo, {"a": "made", "poem.txt": "changed"})
    files, real = contents(repo), rewriting.link_or_copy
    full = Mock(side_effect=[None, OSError(errno.ENOSPC, "No space left")])
    monkeypatch.setattr(rewriting, "link_or_copy", lambda *given: full() or real(*given))
    with pytest.raises(OSError, match="No space"):
        session.undo()
    assert contents(repo) == files and session.trash.entries() == []


@pytest.mark.parametrize("line, merges", [("line 18", True), ("by the agent", False)])
def test_a_file_saved_while_others_are_written_is_merged_or_named(repo, watch, monkeypatch, line, merges):
    def saving(*given):
        monkeypatch.undo()
        edit(repo / "poem.txt", line, "by the user")
        write(repo, {"unrelated.txt": "the user's"})
        return rewriting.link_or_copy(*given)

    session = watch()
    with session.turn():
        write(repo, {"a": "made"})
        edit(repo / "poem.txt", "line 2\n", "by the agent\n")
    monkeypatch.setattr(rewriting, "link_or_copy", saving)
    if merges:
        session.undo()
        assert (repo / "poem.txt").read_text() == POEM.replace("line 18", "by the user")
        session.undo()
    else:
        with refused("changes_conflict"):
            session.undo()
    assert "by the user" in (repo / "poem.txt").read_text()
    assert (repo / "a").exists() and (repo / "unrelated.txt").exists()


def test_what_the_user_saves_during_an_undo_is_no_part_of_it(repo, watch, monkeypatch):
    session, real = watch(), rewriting.link_or_copy
    with session.turn():
        write(repo, {"a": "made"})
    with monkeypatch.context() as patched:
        mine = {"src/app.py": "the user's", ".env": "the user's"}
        patched.setattr(rewriting, "link_or_copy", lambda *given: write(repo, mine) or real(*given))
        session.undo()
    assert session.changed() == {}
    assert [file.path for file in session.undo().files] == ["a"]


def test_what_changed_after_the_agent_stopped_is_the_users(repo, watch):
    write(repo, {"old-name": "to be renamed"})
    session = watch()
    before = session.store.take().commit
    session.store.mark(Mark("turn0", "before", before))
    write(repo, {"made.txt": "made", "both.txt": "the agent's"})
    (repo / "src" / "app.py").unlink()
    stopped_at = time.time()
    time.sleep(0.02)
    (repo / "old-name").rename(repo / "new-name")
    write(repo, dict.fromkeys(["poem.txt", "added.txt", "both.txt", ".env"], "the user's"))
    commit, in_doubt = end_turn(session.store, before, session.store.take(), stopped_at)
    session.store.mark(Mark("turn0", "after", commit))

    assert in_doubt == []
    assert session.changed() == {"made.txt": "added", "src/app.py": "deleted"}
    undone = session.undo()
    assert [file.path for file in undone.files] == ["made.txt", "src/app.py"]
    assert "after the agent had stopped" in reasons(undone)["both.txt"]


@pytest.mark.parametrize("command", ["mv .env .env.old", "git clean -qfdx", "echo B=2 > .env; mv build out"])
def test_small_ignored_files_come_back_and_stay_out_of_the_diff(repo, watch, command):
    write(repo, {".env": "SECRET=1", "build/deep/notes": "mine"})
    (repo / ".env").chmod(0o600)
    before, session = contents(repo), watch()
    with session.turn():
        subprocess.run(command, shell=True, cwd=repo, check=True)
    after = contents(repo)

    assert not {".env", "build/deep/notes"} & session.changed().keys()
    assert session.undo().skipped == [] and contents(repo) == before and permissions(repo / ".env") == 0o600
    session.undo()
    assert contents(repo) == after


def test_what_was_destroyed_for_good_is_named(repo, watch, monkeypatch):
    monkeypatch.setattr(ignored, "MAX_PATHS_IN_FOLDER", 3)
    monkeypatch.setattr(ignored, "MAX_FILE_BYTES", 10)
    many = {f"build/many/{number}": "" for number in range(4)}
    write(
        repo,
        {".env": "A=1", "build/large": "x" * 11, "huge": "x" * (LIMIT + 1), "node_modules/a": "", **many},
    )
    session = watch()
    with session.turn():
        git(repo, "clean", "-qfdx")
    undone = session.undo()
    assert [file.path for file in undone.files] == [".env"]
    assert reasons(undone) == dict.fromkeys(
        ["build/large", "build/many/", "huge"], "it was deleted, and no checkpoint holds it"
    )


def test_an_ignored_file_that_has_changed_since_is_left_alone_and_stops_nothing(repo, watch):
    session = watch()
    with session.turn():
        write(repo, {"build/log": "one\n", "made.txt": "made"})
    write(repo, {"build/log": "one\ntwo\n"})
    undone = session.undo()
    assert [file.path for file in undone.files] == ["made.txt"] and list(reasons(undone)) == ["build/log"]
    assert (repo / "build" / "log").read_text() == "one\ntwo\n"


@pytest.mark.parametrize("when", ["before the session", "at once", "long after"])
def test_files_and_folders_come_back_with_their_permissions(repo, watch, monkeypatch, when):
    def restrict():
        for path, bits in wanted.items():
            (repo / path).chmod(bits)

    wanted = {"poem.txt": 0o600, "src/app.py": 0o440, "src": 0o700}
    if when == "before the session":
        restrict()
    if when == "long after":
        monkeypatch.setattr("turnkeeper.workspace.checkpoints.permissions._RECENT_SECONDS", -1)
        # Git sees a change time only by whole seconds.
        time.sleep(1.1)
    session = watch()
    session.store.take()
    restrict()
    with session.turn():
        shutil.rmtree(repo / "src")
        (repo / "poem.txt").chmod(0o644) if when != "long after" else (repo / "poem.txt").unlink()
    session.undo()
    assert {path: permissions(repo / path) for path in wanted} == wanted


def test_a_small_file_that_was_overwritten_with_a_huge_one_comes_back(repo, watch):
    write(repo, {"data.csv": "small"})
    session = watch()
    with session.turn():
        write(repo, {"data.csv": "x" * (LIMIT + 1)})
    assert session.undo().skipped == [] and (repo / "data.csv").read_text() == "small"
    session.undo()
    assert (repo / "data.csv").read_text() == "x" * (LIMIT + 1)


def test_a_large_file_is_undone_in_little_memory(repo, watch):
    size = 40 << 20
    write(repo, {"large.bin": b"a" * size})
    git(repo, "add", "large.bin")
    session = watch()
    with session.turn():
        write(repo, {"large.bin": b"b" * size})
    tracemalloc.start()
    session.undo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 8 and (repo / "large.bin").read_bytes() == b"a" * size


@pytest.mark.parametrize("command", ["mv build/large seen", "mv build/many seen"])
def test_what_no_checkpoint_held_goes_back_to_its_name_if_it_was_only_renamed(
    repo, watch, monkeypatch, command
):
    monkeypatch.setattr(ignored, "MAX_PATHS_IN_FOLDER", 3)
    monkeypatch.setattr(ignored, "MAX_FILE_BYTES", 10)
    write(repo, {"build/large": "x" * 11, **{f"build/many/{number}": str(number) for number in range(4)}})
    before, session = contents(repo), watch()
    with session.turn():
        subprocess.run(command, shell=True, cwd=repo, check=True)
    assert session.undo().skipped == [] and contents(repo) == before
