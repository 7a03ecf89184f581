"""Brings objects out of the inner git folder, and checks each before the outer one gets it."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import replacing
from turnkeeper.workspace.git import Git, Repository
from turnkeeper.workspace.objects import find_missing_blobs
from turnkeeper.workspace.snapshot.objects import as_lines
from turnkeeper.workspace.snapshot.scratch import open_scratch_repository
from turnkeeper.workspace.tree import WorkingTree, walk_files

LFS_OBJECTS = "lfs/objects"
_LFS_NAME = re.compile(r"([0-9a-f]{2})/([0-9a-f]{2})/\1\2[0-9a-f]{60}")


def export_objects(
    inner: Git, outer: Repository, wanted: Iterable[str], known: Iterable[str], scratch: Path
) -> None:
    """Give the outer repository the `wanted` objects and all that they lead to. It has those `known`."""
    git = outer.git()
    missing = find_missing_blobs(git, set(wanted))
    if not missing:
        return
    revisions = as_lines([*missing, *(f"^{id}" for id in set(known))])
    with tempfile.TemporaryFile(dir=scratch) as pack:
        inner.run("pack-objects", "-q", "--revs", "--local", "--stdout", input=revisions, output=pack)
        # On trial first, so that a pack that is refused leaves nothing in the user's repository.
        with open_scratch_repository(outer, scratch) as trial:
            checking = replace(trial.git(), ours=True)
            pack.seek(0)
            checking.run("index-pack", "--stdin", "--strict", input=pack)
            if absent := find_missing_blobs(checking, missing):
                raise TurnkeeperError.of("git_failed", f"The session's pack lacks the object {min(absent)}.")
        pack.seek(0)
        git.run("index-pack", "--stdin", input=pack)


def export_lfs_objects(inner: Path, target: Path) -> None:
    """Copy the large files that `target` lacks. One whose content does not match its name stays behind."""
    source = inner / LFS_OBJECTS
    if os.path.realpath(source) != str(source):
        return
    for name in filter(_LFS_NAME.fullmatch, walk_files(source)):
        if (target / name).exists():
            continue
        with WorkingTree(inner).open(f"{LFS_OBJECTS}/{name}") as content:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                with replacing(target / name) as draft:
                    shutil.copyfileobj(content, draft)
                    draft.flush()
                    _require_digest(Path(draft.name), os.path.basename(name))
                    os.fchmod(draft.fileno(), target.stat().st_mode & 0o666)
            except _WrongContent:
                continue


class _WrongContent(Exception):
    pass


def _require_digest(file: Path, sha256: str) -> None:
    with file.open("rb") as content:
        if hashlib.file_digest(content, "sha256").hexdigest() != sha256:
            raise _WrongContent
