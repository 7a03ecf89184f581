"""Carries checkpoints to another machine: a line of JSON, then a git pack."""

import os
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from turnkeeper.workspace.checkpoints import Checkpoints, Mark
from turnkeeper.workspace.history import changes_during
from turnkeeper.workspace.merging import Merge


class _Header(Struct, frozen=True):
    head: str
    marks: list[Mark]
    version: Literal[1] = 1


def export(store: Checkpoints, file: Path, since: str | None = None) -> str:
    """All marks, and the objects that came after `since`. Returns the `since` for the next export."""
    with store.held(), file.open("wb", buffering=0) as output:
        head = store.head()
        output.write(msgspec.json.encode(_Header(head, store.marks())) + b"\n")
        wanted = f"{head}\n^{since}\n" if since else f"{head}\n"
        store.git.run("pack-objects", "-q", "--revs", "--stdout", input=wanted.encode(), output=output)
    return head


def load(store: Checkpoints, file: Path) -> None:
    """Into checkpoints that have been created, and have been given each earlier export."""
    with store.held(), file.open("rb") as source:
        line = source.readline()
        header = msgspec.json.decode(line, type=_Header)
        os.lseek(source.fileno(), len(line), os.SEEK_SET)
        store.git.run("index-pack", "--stdin", input=source)
        store.set_head(header.head)
        store.replace_marks(header.marks)


def restore(store: Checkpoints, commit: str) -> None:
    """Make the files that checkpoints cover equal to this one's."""
    with store.held():
        # Seen from the checkpoint, so that what it had to leave out is not deleted.
        changes = changes_during(store, [(commit, store.take().commit)]).reversed()
        Merge.plan(store.git, changes.files, Path(store.scope.root)).write(keep=store.scope.prefix)
