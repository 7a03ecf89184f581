import os

import pytest

from turnkeeper.evals.sources import Watched


@pytest.fixture
def file(tmp_path):
    (tmp_path / "suite").mkdir()
    (path := tmp_path / "suite" / "case.toml").write_text("before")
    os.utime(path, (0, 0))
    return path


def after_a_tick(file):
    """Wait until a change would get a new ctime."""
    other = file.parent.with_name("clock")
    other.touch()
    while other.stat().st_ctime_ns <= file.stat().st_ctime_ns:
        other.touch()


def test_a_hard_link_is_no_change(file, tmp_path):
    watched = Watched([file.parent])
    after_a_tick(file)
    os.link(file, tmp_path / "link")
    assert watched.changed() == []
    (tmp_path / "link").unlink()
    assert watched.changed() == []


def test_a_change_shows_though_it_was_undone(file):
    watched = Watched([file.parent])
    file.write_text("after!")
    file.write_text("before")
    assert watched.changed() == [str(file)]


def test_a_change_shows_though_it_kept_the_size_and_the_time(file):
    watched = Watched([file.parent])
    after_a_tick(file)
    file.write_text("after!")
    os.utime(file, (0, 0))
    assert watched.changed() == [str(file)]
