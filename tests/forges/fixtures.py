"""Forges for tests. A module that uses Gitea has `pytestmark = on_gitea`, so that one server is started."""

import os
import shutil
from pathlib import Path

import pytest
import tomli_w
from forges.gitea_server import GiteaServer
from forges.github_description import Description
from forges.github_server import GitHubServer
from support import need

on_gitea = pytest.mark.xdist_group("gitea")


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    need(shutil.which("gitea"), "Gitea is not installed")
    with GiteaServer(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture(scope="session")
def github_description():
    file = os.environ.get("TURNKEEPER_TEST_GITHUB_OPENAPI")
    return Description(Path(need(file, "TURNKEEPER_TEST_GITHUB_OPENAPI does not name GitHub's description")))


@pytest.fixture(scope="module")
def github(tmp_path_factory, github_description):
    with GitHubServer(tmp_path_factory.mktemp("github"), github_description) as server:
        yield server


def configure_forge(rig, hosted, **settings):
    """Tell a rig's next server of a repository's forge."""
    rig.data.mkdir(mode=0o700, exist_ok=True)
    config = {"poll_interval": 0.2, "forges": {"test": hosted.settings}, **settings}
    (rig.data / "config.toml").write_text(tomli_w.dumps(config))
    rig.env[hosted.settings["token_env"]] = hosted.token


def clone(rig, hosted):
    """Return a user's checkout of a repository."""
    folder = rig.root / hosted.path.replace("/", "-")
    rig.git("clone", "--quiet", hosted.url_for("owner"), str(folder))
    rig.git("remote", "set-url", "origin", hosted.url, cwd=folder)
    return folder
