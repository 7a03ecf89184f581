import fcntl

from turnkeeper.files import write_private


def test_a_durable_write_asks_for_a_full_flush_where_the_system_has_one(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    write_private(tmp_path / "file", b"kept")
    # The file, and then its folder.
    assert asked == [51, 51]
