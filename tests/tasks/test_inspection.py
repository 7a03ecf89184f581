"""What stops a commit."""

import pytest
from workspace.repos import commit, git, new_repository

from turnkeeper.redaction import Redactor
from turnkeeper.tasks.inspection import Work
from turnkeeper.workspace.git import Git

KEY = "-----BEGIN PRIVATE KEY-----\nabc\n"


def refuse(tmp_path, before, after, protect=(), prefix=""):
    folder = tmp_path / "repository"
    new_repository(folder, {"start": "", **before})
    base = git(folder, "rev-parse", "HEAD").strip()
    commit(folder, after)
    work = Work.at_head(Git(folder, folder / ".git"), base, base)
    return work.explain_refusal(protect, prefix, [], Redactor({"a-known-secret"}))


@pytest.mark.parametrize(
    ("pattern", "path", "is_protected"),
    [
        ("tests", "app/tests/deep/a.py", True),
        ("tests/", "tests/a.py", True),
        ("tests/*", "tests/deep/a.py", True),
        ("tests/**", "tests/a.py", True),
        ("./tests", "tests/a.py", True),
        ("**/test_*.py", "test_a.py", True),
        ("*.lock", "deep/uv.lock", True),
        ("tests/a.py", "app/tests/a.py", True),
        ("tests/a.py", "other/tests/a.py", False),
        ("/a.py", "other/a.py", False),
        ("tests", "tests2/a.py", False),
    ],
)
def test_a_protected_pattern_reads_as_a_line_of_gitignore(tmp_path, pattern, path, is_protected):
    refusal = refuse(tmp_path, {}, {path: "x"}, [pattern], prefix="app/")
    assert refusal == (f"It changes protected paths: {path}." if is_protected else None)


@pytest.mark.parametrize(
    ("before", "after", "is_refused"),
    [
        ({}, {"fixture": KEY}, True),
        ({"fixture": KEY}, {"fixture": f"{KEY}more\n"}, False),
        ({"fixture": KEY}, {"fixture": f"{KEY}a-known-secret\n"}, True),
        ({}, {"logs/a-known-secret.txt": ""}, True),
        ({".env": "A=1\n"}, {".env": "A=2\n"}, False),
        ({".gitattributes": "*.x filter=git-crypt\n"}, {".gitattributes": "", "a.x": "plain"}, True),
    ],
)
def test_only_a_secret_that_the_work_adds_stops_the_commit(tmp_path, before, after, is_refused):
    assert ("looks like a secret" in (refuse(tmp_path, before, after) or "")) == is_refused
