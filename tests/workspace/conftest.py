import pytest
from workspace.repos import POEM, Session, new_repository


@pytest.fixture
def scratch_user(tmp_path, monkeypatch):
    home = tmp_path / "user"
    home.mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture
def repo(tmp_path, scratch_user):
    files = {"poem.txt": POEM, "src/app.py": "print(1)\n", ".gitignore": ".env\nbuild/\nnode_modules/\n"}
    return new_repository(tmp_path.resolve() / "repo", files)


@pytest.fixture
def watch(tmp_path, repo):
    """Starts a session's checkpoints, so that a test can prepare the repository first."""

    def watch(folder=repo, name="session", **more):
        return Session(tmp_path / name, folder, **{"seeds": tmp_path.resolve() / "seeds", **more})

    return watch
