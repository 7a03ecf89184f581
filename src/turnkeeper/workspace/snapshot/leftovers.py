"""Takes back a restore that failed or was killed, at whatever point.

The user may have worked in the folder since. So only what is exactly the restore's own goes; the
rest stays, for the next restore to name as local work.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from turnkeeper.workspace.git import Git, join_paths
from turnkeeper.workspace.objects import compare, scratch_folder
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.disk import is_half_written, is_there, lstat_at, remove_file
from turnkeeper.workspace.snapshot.state import ABSENT, Staged, TreeState, WorkFile, decode_path, encode_path
from turnkeeper.workspace.snapshot.status import read_status, write_index


def remove_written(root: Path, files: Iterable[WorkFile], blobs: Blobs) -> None:
    for file in files:
        if file.blob and (is_there(root, file) or is_half_written(root, file.path, blobs.path(file.blob))):
            remove_file(root, file.path)


def roll_back(git: Git, state: TreeState, blobs: Blobs, before: str, after: str) -> None:
    """Undo a partial restore. `before` and `after` are the trees that the restore was moving between."""
    root = git.folder
    nothing = "0" * len(before)
    changes = compare(git, before, after)
    arriving = [_staged(change.path, *(change.new or (ABSENT, nothing))) for change in changes]
    remove_written(root, state.files, blobs)
    _remove_checked_out(git, [item for item in arriving if item.mode != ABSENT])

    ours = {*arriving, *state.staged}
    touched = {item.path for item in ours} | {file.path for file in state.files}
    touched -= {entry.path for entry in read_status(git) if not ours.issuperset(entry.staged)}
    old = [item for item in _list_entries(git, before) if item.path in touched]
    write_index(git, [*(Staged(path, ABSENT, nothing) for path in touched), *old])
    # Without --force it writes only where nothing is, and fails for the rest.
    git.attempt(
        "checkout-index", "-u", "-z", "--stdin", input=join_paths(decode_path(item.path) for item in old)
    )


def _remove_checked_out(git: Git, entries: list[Staged]) -> None:
    with scratch_folder(git) as folder:
        # Git compares, since it may have converted line endings.
        trial = replace(git, index=folder / "index")
        write_index(trial, entries)
        differing = set(map(encode_path, trial.paths("ls-files", "-z", "--modified")))
    for item in entries:
        found = lstat_at(git.folder, item.path)
        # A git that is killed leaves its last file empty.
        if found and not (found.st_size and item.path in differing):
            remove_file(git.folder, item.path)


def _list_entries(git: Git, tree: str) -> Iterable[Staged]:
    for line in git.paths("ls-tree", "-r", "-z", tree):
        details, _, path = line.partition("\t")
        mode, _, id = details.split()
        yield _staged(path, mode, id)


def _staged(path: str, mode: Any, id: str) -> Staged:
    return Staged(encode_path(path), mode, id)
