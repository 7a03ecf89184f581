"""Tells a new worktree's index which filtered files are unchanged, without running their filters."""

import filecmp
import os
import shlex
import time

from turnkeeper.workspace.checkpoints.seeding import copy_index, list_filtered
from turnkeeper.workspace.git import Git, Repository, find_git, join_paths
from turnkeeper.workspace.snapshot.scratch import open_scratch_repository
from turnkeeper.workspace.snapshot.state import decode_path, encode_path
from turnkeeper.workspace.snapshot.status import read_index, read_status

_ATTRIBUTES = "* filter=stored -text -ident !eol !working-tree-encoding\n"
# Git doubts a file that is no older than the index, to the second.
_BACKDATE_SECONDS = 2


def refresh_filtered(source: Repository, own: Repository) -> None:
    """Record the stat data of each filtered file that `own` has as a copy of an unchanged one in `source`."""
    paths = _find_unchanged_copies(source, own)
    if not paths:
        return
    earlier = time.time() - _BACKDATE_SECONDS
    for path in paths:
        os.utime(own.root / path, (earlier, earlier))
    record_as_unchanged(own, paths)


def record_as_unchanged(own: Repository, paths: list[str]) -> None:
    """Tell the index that these filtered files hold what it has staged for them."""
    # Git records stat data only as it reads a file, so give it a filter that answers with the stored form.
    settings = {
        "filter.stored.clean": f"{shlex.quote(find_git())} cat-file blob :0:%f",
        "filter.stored.required": "true",
        "core.fileMode": "false",
    }
    with open_scratch_repository(own, own.git_dir) as scratch:
        git = Git(own.root, scratch.git_dir, ours=True)
        for key, value in settings.items():
            git.run("config", key, value)
        (scratch.git_dir / "info").mkdir()
        (scratch.git_dir / "info" / "attributes").write_text(_ATTRIBUTES)
        copy_index(own.git_dir, scratch.git_dir)
        git.run("update-index", "--no-split-index", "--info-only", "-z", "--stdin", input=join_paths(paths))
        copy_index(scratch.git_dir, own.git_dir)


def _find_unchanged_copies(source: Repository, own: Repository) -> list[str]:
    git = source.git()
    if not any(key.startswith("filter.") for key in git.config):
        return []
    filtered = set(map(encode_path, list_filtered(git)))
    if not filtered:
        return []
    filtered -= {entry.path for entry in read_status(git) if entry.code[1] != " "}
    index = read_index(git)
    copied = read_index(own.git())
    paths = (
        decode_path(path)
        for path, entry in index.items()
        if path in filtered
        and entry == copied.get(path)
        and entry.mode.startswith("100")
        and not entry.unwatched
    )
    return [
        path
        for path in paths
        if (own.root / path).is_file() and filecmp.cmp(source.root / path, own.root / path, shallow=False)
    ]
