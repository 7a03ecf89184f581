import contextlib
import os
import random
import shutil

import pytest
from support import refused
from workspaces.repos import LIMIT, POEM, contents, edit, write

from turnkeeper.workspace import undoing
from turnkeeper.workspace.tree import WorkingTree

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
    assert [item.path for item in undone.skipped] == [".env", "build/out", "huge.log"]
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


@pytest.mark.parametrize("written", [0, 1, 2])
def test_an_undo_that_was_cut_short_is_completed_and_not_reversed(repo, watch, monkeypatch, written):
    before, session, real = contents(repo), watch(), WorkingTree.write
    with session.turn():
        write(repo, {"poem.txt": "changed", "src/app.py": "changed"})
    after, allowed = contents(repo), iter(range(written))
    with monkeypatch.context() as patched:
        patched.setattr(WorkingTree, "write", lambda *given: (next(allowed), real(*given)))
        with contextlib.suppress(StopIteration):
            undoing.undo(session.store, "turn1", None)

    session.undo()
    assert contents(repo) == before
    session.undo()
    assert contents(repo) == after
