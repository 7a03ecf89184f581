"""A turn that paused has several spans of checkpoints. What changed between them is the user's."""

from contextlib import contextmanager

import pytest
from support import refused
from workspace.repos import Session, contents, edit, new_repository, write

LINES = "".join(f"line {number}\n" for number in range(9))


@pytest.fixture
def folder(tmp_path):
    return new_repository(tmp_path / "paused", {"a": LINES, "b": LINES, ".gitignore": "*.env\n"})


@pytest.fixture
def paused(tmp_path, folder):
    return Session(tmp_path / "sessions" / "paused", folder)


@contextmanager
def span(session):
    session.turns = 0
    with session.turn():
        yield


def test_undo_takes_back_every_span_and_keeps_what_was_done_between(paused, folder):
    write(folder, {"x.env": "old\n"})
    with span(paused):
        edit(folder / "a", "line 0", "agent 0")
        write(folder, {"scratch": "1", "kept": "1", "x.env": "agent\n"})
    edit(folder / "a", "line 4", "user 4")
    (folder / "b").chmod(0o755)
    write(folder, {"mine": "mine", "mine.env": "mine"})
    with span(paused):
        edit(folder / "a", "line 8", "agent 8")
        (folder / "scratch").unlink()
        write(folder, {"x.env": "agent again\n"})
    assert paused.changed() == {"a": "modified", "kept": "added"}
    finished = contents(folder)

    assert paused.undo().skipped == []
    assert contents(folder) == {
        ".gitignore": (b"*.env\n", False),
        "a": (LINES.replace("line 4", "user 4").encode(), False),
        "b": (LINES.encode(), True),
        "mine": (b"mine", False),
        "mine.env": (b"mine", False),
        "x.env": (b"old\n", False),
    }
    assert paused.undo().redone
    assert contents(folder) == finished


def test_a_file_whose_edits_overlap_goes_back_only_to_the_users_version(paused, folder):
    with span(paused):
        edit(folder / "a", "line 0", "agent")
        write(folder, {"new": "agent\n"})
    edit(folder / "a", "agent", "user")
    write(folder, {"new": "user\n"})
    users = contents(folder)
    with span(paused):
        edit(folder / "a", "line 8", "agent")
        write(folder, {"new": "agent again\n"})

    assert [skipped.path for skipped in paused.undo().skipped] == ["a", "new"]
    assert contents(folder) == users


def test_an_edit_over_an_earlier_span_alone_is_a_conflict(paused, folder):
    with span(paused):
        edit(folder / "a", "line 0", "agent")
    edit(folder / "a", "agent", "user")
    with span(paused):
        edit(folder / "b", "line 0", "agent")
    finished = contents(folder)

    with refused("changes_conflict"):
        paused.undo()
    assert contents(folder) == finished
