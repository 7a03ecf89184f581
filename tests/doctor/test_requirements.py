"""The oldest SQLite and git, in `doctor` and where each is used."""

import sqlite3

import pytest
from support import refused

from turnkeeper.api.options import Options
from turnkeeper.doctor.examination import diagnose
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import Settings
from turnkeeper.workspace import git


def examine(folder, check):
    options = Options(shell={"HOME": str(folder)})
    (finding,) = diagnose(Settings(home=folder), options=options, only=[check]).findings
    return finding


@pytest.fixture
def install_git(tmp_path, monkeypatch):
    def install(version):
        (tmp_path / "git").write_text(f"#!/bin/sh\necho 'git version {version}'\n")
        (tmp_path / "git").chmod(0o755)
        git.find_git.cache_clear()

    monkeypatch.setattr(git, "SYSTEM_PATH", str(tmp_path))
    yield install
    git.find_git.cache_clear()


def test_an_old_sqlite_is_named(tmp_path, monkeypatch):
    assert examine(tmp_path, "sqlite").summary == sqlite3.sqlite_version
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))

    with refused("store_refused") as caught, open_storage(Settings(home=tmp_path)):
        pass
    finding = examine(tmp_path, "sqlite")
    assert (finding.state, finding.summary) == ("problem", caught.value.problem.detail)
    assert "3.34.1" in finding.summary and "3.35 or newer" in finding.summary


@pytest.mark.parametrize("version", ["2.30.2", "2.9.5", "1.99.0"])
def test_an_old_git_is_named(tmp_path, install_git, version):
    install_git(version)

    finding = examine(tmp_path, "git")
    assert finding.state == "problem"
    assert version in finding.summary and "2.31 or newer" in finding.summary
    with refused("git_failed") as caught:
        git.Git(tmp_path).run("init")
    assert caught.value.problem.detail == finding.summary


@pytest.mark.parametrize("version", ["2.31.0", "2.39.5 (Apple Git-154)", "3.0.0-rc1"])
def test_a_git_that_is_new_enough_passes(tmp_path, install_git, version):
    install_git(version)

    assert examine(tmp_path, "git").state == "clean"
