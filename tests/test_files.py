import fcntl
import shutil

from turnkeeper.files import remove_tree, write_private


def test_a_durable_write_asks_for_a_full_flush_where_the_system_has_one(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    write_private(tmp_path / "file", b"kept")
    # The file, and then its folder.
    assert asked == [51, 51]


def test_a_folder_that_another_thread_removes_meanwhile_is_no_error(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    remove = shutil.rmtree

    def lose_the_race(path, ignore_errors=False):
        # The quick pass leaves the folder, as when a file appears in it.
        if not ignore_errors:
            remove(path)
            remove(path)

    monkeypatch.setattr(shutil, "rmtree", lose_the_race)
    remove_tree(home)
    assert not home.exists()
