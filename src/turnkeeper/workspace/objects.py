"""Trees and blobs in a git folder of ours."""

import hashlib
import io
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

from turnkeeper.api.changes import FileStatus
from turnkeeper.workspace.git import Git, join_paths, split_paths
from turnkeeper.workspace.snapshot.objects import as_lines, read_objects, read_pieces

FILE = "100644"
EXECUTABLE = "100755"
LINK = "120000"
SUBMODULE = "160000"
CHUNK = 1 << 20
# Merging holds three versions in memory.
MAX_MERGED_BYTES = 32 << 20
_COMPARE = ("diff-tree", "-r", "-z", "--no-renames")


class Entry(NamedTuple):
    mode: str
    blob: str


@dataclass(frozen=True)
class Change:
    path: str
    old: Entry | None
    new: Entry | None
    # Git records only whether a file is executable. None where they are unknown.
    old_permissions: int | None = None
    new_permissions: int | None = None

    @property
    def status(self) -> FileStatus:
        return "added" if self.old is None else "deleted" if self.new is None else "modified"

    def reversed(self) -> "Change":
        return Change(self.path, self.new, self.old, self.new_permissions, self.old_permissions)


def compare(git: Git, old: str, new: str) -> list[Change]:
    fields = git.paths(*_COMPARE, old, new) if old != new else []
    return list(map(_parse_change, fields[::2], fields[1::2]))


def compare_each(git: Git, spans: list[tuple[str, str]]) -> list[list[Change]]:
    """Compare pairs of commits, in one process however many there are."""
    return _compare_lines(git, [f"{new} {old}" for old, new in spans])


def list_changes(git: Git, commits: list[str]) -> list[Change]:
    """List all that these commits changed. A merge gives nothing."""
    return [change for changes in _compare_lines(git, commits) for change in changes]


def _compare_lines(git: Git, lines: list[str]) -> list[list[Change]]:
    listing = git.run(*_COMPARE, "--stdin", "--always", "--root", input=as_lines(lines)) if lines else b""
    fields = iter(split_paths(listing))
    answers: list[list[Change]] = []
    for field in fields:
        if field.startswith(":"):
            answers[-1].append(_parse_change(field, next(fields)))
        else:
            answers.append([])
    return answers


def _parse_change(summary: str, path: str) -> Change:
    old_mode, new_mode, old_blob, new_blob, _ = summary[1:].split()
    return Change(path, _parse_entry(old_mode, old_blob), _parse_entry(new_mode, new_blob))


def _parse_entry(mode: str, blob: str) -> Entry | None:
    return Entry(mode, blob) if int(mode) else None


def to_git_mode(mode: int) -> str:
    """Return git's mode for that of a file or a link."""
    return LINK if stat.S_ISLNK(mode) else EXECUTABLE if mode & stat.S_IXUSR else FILE


def detect_algorithm(object_id: str) -> str:
    return "sha1" if len(object_id) == 40 else "sha256"


def compute_blob_id(content: IO[bytes], algorithm: str) -> str:
    """Compute the id that git would give a file, in constant memory."""
    digest = hashlib.new(algorithm, b"blob %d\0" % content.seek(0, os.SEEK_END))
    content.seek(0)
    while chunk := content.read(CHUNK):
        digest.update(chunk)
    return digest.hexdigest()


def list_tree(git: Git, commit: str) -> dict[str, Entry]:
    entries = {}
    for line in git.paths("ls-tree", "-r", "-z", "--full-tree", commit):
        summary, _, path = line.partition("\t")
        mode, _, blob = summary.split()
        entries[path] = Entry(mode, blob)
    return entries


def find_missing_blobs(git: Git, blobs: Iterable[str]) -> set[str]:
    asked = as_lines(blobs)
    answers = git.text("cat-file", "--batch-check", input=asked).splitlines() if asked else []
    return {answer.split()[0] for answer in answers if answer.endswith(" missing")}


def read_commits(git: Git, commits: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each commit with its message."""
    if asked := as_lines(commits):
        listing = git.run("log", "--no-walk", "--stdin", "-z", "--format=%H %B", input=asked)
        for record in split_paths(listing):
            commit, _, message = record.partition(" ")
            yield commit, message


def write_blob(git: Git, content: bytes | IO[bytes]) -> str:
    return git.run("hash-object", "-w", "--stdin", input=content).decode().strip()


def write_blobs(git: Git, contents: list[bytes], algorithm: str) -> list[str]:
    """Store many small files with one process, and return their ids."""
    if contents:
        stream = b"".join(b"blob\ndata %d\n%b\n" % (len(content), content) for content in contents)
        git.run("fast-import", "--quiet", input=stream)
    return [compute_blob_id(io.BytesIO(content), algorithm) for content in contents]


@contextmanager
def scratch_folder(git: Git) -> Iterator[Path]:
    """Yield a temporary folder in the git folder, since any session can read /tmp."""
    with tempfile.TemporaryDirectory(dir=git.git_dir, prefix="scratch-") as folder:
        yield Path(folder)


def write_tree(git: Git, entries: Mapping[str, Entry | None], base: str | None = None) -> str:
    """Store a tree of these entries, or that of the commit `base` with these entries replaced."""
    with scratch_folder(git) as folder:
        git = replace(git, index=folder / "index")
        lines = [f"{entry.mode} {entry.blob}\t{path}" for path, entry in sorted(entries.items()) if entry]
        if base:
            git.run("read-tree", base)
            lines[:0] = (f"0 {base}\t{path}" for path in entries)
        git.run("update-index", "-z", "--index-info", input=join_paths(lines))
        return git.text("write-tree")


class Blobs:
    """Many blobs from one git process, kept on disk until they are read."""

    def __init__(self, git: Git, entries: Iterable[Entry | None], spool: IO[bytes]) -> None:
        wanted = {entry.blob for entry in entries if entry}
        self._spool = spool
        # Each blob's start and size.
        self._places: dict[str, tuple[int, int]] = {}
        for blob, _, piece in read_objects(git, wanted, skip_missing=True) if wanted else ():
            start, size = self._places.get(blob, (spool.tell(), 0))
            self._places[blob] = start, size + spool.write(piece)

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        start, size = self._places[entry.blob]
        self._spool.seek(start)
        yield from read_pieces(self._spool, size)

    def for_merge(self, entry: Entry) -> bytes | None:
        """Return the whole content, unless it is missing or too large to merge."""
        place = self._places.get(entry.blob)
        return b"".join(self.chunks(entry)) if place and place[1] <= MAX_MERGED_BYTES else None


@contextmanager
def read_blobs(git: Git, entries: Iterable[Entry | None], scratch: Path | None = None) -> Iterator[Blobs]:
    """Read many blobs at once. `scratch` is the folder to spool them in, where the git folder is not ours."""
    with tempfile.TemporaryFile(dir=scratch or git.git_dir) as spool:
        yield Blobs(git, entries, spool)


def merge_text(
    git: Git, ours: bytes | None, base: bytes | None, theirs: bytes | None, *, force: bool = False
) -> bytes | None:
    """Merge both sides' edits.

    None for missing or binary content, or a conflict. With `force`, theirs wins.
    """
    if ours is None or base is None or theirs is None:
        return None
    with scratch_folder(git) as folder:
        files = {folder / "ours": ours, folder / "base": base, folder / "theirs": theirs}
        for file, content in files.items():
            file.write_bytes(content)
        merged = git.attempt("merge-file", "-p", *(["--theirs"] if force else []), *map(str, files))
    return None if merged.returncode else merged.stdout
