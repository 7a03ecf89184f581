"""Trees and blobs in a git folder of ours."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

from turnkeeper.protocol.changes import FileStatus
from turnkeeper.workspace.git import Git, join_paths, split_paths

FILE, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
_COMPARE = ("diff-tree", "-r", "-z", "--no-renames")


class Entry(NamedTuple):
    mode: str
    blob: str


@dataclass(frozen=True)
class Change:
    path: str
    old: Entry | None
    new: Entry | None

    @property
    def status(self) -> FileStatus:
        return "added" if self.old is None else "deleted" if self.new is None else "modified"

    def reversed(self) -> "Change":
        return Change(self.path, self.new, self.old)


def compare(git: Git, old: str, new: str) -> list[Change]:
    fields = git.paths(*_COMPARE, old, new) if old != new else []
    return list(map(_change, fields[::2], fields[1::2]))


def compare_each(git: Git, spans: list[tuple[str, str]]) -> list[list[Change]]:
    """For pairs of commits, in one process however many there are."""
    asked = "".join(f"{new} {old}\n" for old, new in spans).encode()
    fields = iter(split_paths(git.run(*_COMPARE, "--stdin", "--always", input=asked)) if spans else ())
    answers: list[list[Change]] = []
    for field in fields:
        if field.startswith(":"):
            answers[-1].append(_change(field, next(fields)))
        else:
            answers.append([])
    return answers


def _change(summary: str, path: str) -> Change:
    old_mode, new_mode, old_blob, new_blob, _ = summary[1:].split()
    return Change(path, _entry(old_mode, old_blob), _entry(new_mode, new_blob))


def _entry(mode: str, blob: str) -> Entry | None:
    return Entry(mode, blob) if int(mode) else None


def holds(entry: Entry, content: bytes) -> bool:
    """Whether this is the entry's content, found without asking git."""
    digest = hashlib.new("sha1" if len(entry.blob) == 40 else "sha256", b"blob %d\0" % len(content))
    digest.update(content)
    return digest.hexdigest() == entry.blob


def read_commits(git: Git, commits: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each with its message."""
    if asked := "".join(f"{commit}\n" for commit in commits).encode():
        listing = git.run("log", "--no-walk", "--stdin", "-z", "--format=%H %B", input=asked)
        for record in split_paths(listing):
            commit, _, message = record.partition(" ")
            yield commit, message


def write_blob(git: Git, content: bytes) -> str:
    return git.text("hash-object", "-w", "--stdin", input=content)


@contextmanager
def scratch_folder(git: Git) -> Iterator[Path]:
    """In the git folder, since any session can read /tmp."""
    with tempfile.TemporaryDirectory(dir=git.git_dir, prefix="scratch-") as folder:
        yield Path(folder)


def write_tree(git: Git, entries: Mapping[str, Entry | None]) -> str:
    with scratch_folder(git) as folder:
        git = replace(git, index=folder / "index")
        lines = (f"{entry.mode} {entry.blob}\t{path}" for path, entry in sorted(entries.items()) if entry)
        git.run("update-index", "-z", "--index-info", input=join_paths(lines))
        return git.text("write-tree")


class Blobs:
    """Many blobs from one git process, with only one in memory at a time."""

    def __init__(self, git: Git, entries: Iterable[Entry | None], spool: IO[bytes]) -> None:
        wanted = {entry.blob for entry in entries if entry}
        git.run("cat-file", "--batch", input="".join(f"{blob}\n" for blob in wanted).encode(), output=spool)
        self._spool, self._places = spool, {}
        spool.seek(0)
        while header := spool.readline().split():
            if header[1] == b"blob":
                self._places[header[0].decode()] = spool.tell(), int(header[2])
                spool.seek(int(header[2]) + 1, os.SEEK_CUR)

    def __getitem__(self, entry: Entry) -> bytes:
        start, size = self._places[entry.blob]
        self._spool.seek(start)
        return self._spool.read(size)


@contextmanager
def read_blobs(git: Git, entries: Iterable[Entry | None]) -> Iterator[Blobs]:
    with tempfile.TemporaryFile(dir=git.git_dir) as spool:
        yield Blobs(git, entries, spool)


def merge_text(git: Git, ours: bytes, base: bytes, theirs: bytes, *, force: bool = False) -> bytes | None:
    """Both sides' edits; None for binary content or a conflict. With `force`, theirs wins a conflict."""
    with scratch_folder(git) as folder:
        files = {folder / "ours": ours, folder / "base": base, folder / "theirs": theirs}
        for file, content in files.items():
            file.write_bytes(content)
        merged = git.attempt("merge-file", "-p", *["--theirs"] * force, *map(str, files))
    return None if merged.returncode else merged.stdout
