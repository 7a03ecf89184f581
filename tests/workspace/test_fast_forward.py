"""Fast-forwarding the user's checkout."""

import subprocess
import sys

import pytest
from tasks.agents import commit

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.fast_forward import BranchMoved, Move, fast_forward, recover
from turnkeeper.workspace.git import Repository
from turnkeeper.workspace.trash.entries import Cause, Trash
from turnkeeper.workspace.trash.rewriting import settle

# Dies at a file, before a git command, or once the branch has moved.
DYING = """
import os, sys
from pathlib import Path
from turnkeeper.workspace.fast_forward import Move, fast_forward
from turnkeeper.workspace.git import Repository
from turnkeeper.workspace.trash.entries import Cause

data, root, old, new, word = sys.argv[1:]
def die(event, arguments):
    if event == word or event == "subprocess.Popen" and word in arguments[1]:
        os._exit(9)
    if event == "subprocess.Popen" and "update-ref" in arguments[1] and word == "moved":
        sys.addaudithook(lambda event, _: event == "os.mkdir" and os._exit(9))
sys.addaudithook(die)
fast_forward(Path(data), Repository.find(Path(root)), Move("refs/heads/main", old, new, Cause("land")))
"""


def prepare(rig, **more):
    """Return a move that edits, adds and deletes, and turns a file into a folder."""
    attributes = "*.bat eol=crlf\n*.bin filter=lfs\n"
    old = commit(rig, {".gitattributes": attributes, "edited": "1\n", "gone": "1\n", "folder": "1\n"})
    rig.git("checkout", "-qb", "work")
    rig.git("rm", "-q", "gone", "folder")
    new = commit(rig, {"edited": "2\n", "added": "2\n", "folder/run.bat": "2\n", **more})
    rig.git("checkout", "-q", "main")
    return Move("refs/heads/main", old, new, Cause("land"))


def advance(rig, move):
    return fast_forward(rig.data, Repository.find(rig.workspace), move)


def read_state(rig):
    return rig.git("rev-parse", "HEAD").strip(), rig.git("status", "--short", "--ignored")


def test_files_are_written_as_git_would_with_no_hook_and_other_work_stays(rig):
    move = prepare(rig)
    (rig.workspace / "README.md").write_text("A draft.\n")
    rig.git("add", "README.md")
    for name in ("post-merge", "post-checkout", "reference-transaction"):
        (rig.workspace / ".git/hooks" / name).write_text("#!/bin/sh\ntouch hooked\n")
        (rig.workspace / ".git/hooks" / name).chmod(0o755)

    assert advance(rig, move) is None
    assert read_state(rig) == (move.new, "M  README.md\n")
    assert (rig.workspace / "folder/run.bat").read_bytes() == b"2\r\n"
    with pytest.raises(BranchMoved):
        advance(rig, move)


def test_uncommitted_hidden_and_ignored_work_is_named_and_left(rig):
    move = prepare(rig)
    (rig.workspace / ".git/info/exclude").write_text("added\n")
    rig.git("update-index", "--assume-unchanged", "gone")
    for name in ("edited", "added", "gone"):
        (rig.workspace / name).write_text("mine\n")
    before = read_state(rig)

    with pytest.raises(TurnkeeperError, match="in the way: added, edited, gone"):
        advance(rig, move)
    assert read_state(rig) == before


def test_a_filtered_file_is_left_to_the_users_git(rig):
    move = prepare(rig, **{"data.bin": "data\n"})
    with pytest.raises(TurnkeeperError, match=r"filtered file: data\.bin"):
        advance(rig, move)
    assert read_state(rig) == (move.old, "")


def test_a_locked_branch_leaves_the_files_and_the_index_as_they_were(rig):
    move = prepare(rig)
    (rig.workspace / ".git/refs/heads/main.lock").touch()
    with pytest.raises(TurnkeeperError, match="is locked"):
        advance(rig, move)
    assert read_state(rig) == (move.old, "")


@pytest.mark.parametrize("moment", ["os.link", "--index-info", "update-ref", "moved"])
def test_a_crash_leaves_the_old_checkout_or_the_new_one(rig, moment):
    move = prepare(rig)
    arguments = [rig.data, rig.workspace, move.old, move.new, moment]
    assert subprocess.run([sys.executable, "-c", DYING, *arguments], env=rig.env).returncode == 9

    for entry in Trash(rig.data).entries():
        settle(entry)
    recover(rig.data)
    assert read_state(rig) == (move.new if moment == "moved" else move.old, "")
