"""A whole diff, for review. Calls block.

A page gets every file's name, and the lines of the first few. It asks for the others as they come into
view, by the ids of the two trees, so they always belong to the same diff.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

from turnkeeper.api import changes as api
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.server.console.diffs import FileDiff, parse_patch
from turnkeeper.workspace.checkpoints.history import Patch
from turnkeeper.workspace.git import printable

MAX_FILES = 3000
MAX_FILE_BYTES = 2 << 20
# About a screenful.
FIRST_LINES = 60
# What git prints around a small change.
CONTEXT_LINES = 7
# A file with more changed lines is folded, as a lock file should be.
FOLDED_LINES = 1000
WHOLE_FILE = 10**6


@dataclass(frozen=True)
class File:
    number: int
    change: api.FileDiff
    # None until the page asks for it.
    diff: FileDiff | None = None

    @property
    def changed_lines(self) -> int:
        return (self.change.additions or 0) + (self.change.deletions or 0)

    @property
    def expected_lines(self) -> int:
        return self.changed_lines + (CONTEXT_LINES if self.change.status == "modified" else 1)

    @property
    def folded(self) -> bool:
        return self.changed_lines > FOLDED_LINES


@dataclass(frozen=True)
class Folder:
    entries: list[tuple[str, "File | Folder"]]


@dataclass(frozen=True)
class Review:
    old: str
    new: str
    files: list[File]
    # Also those past `MAX_FILES`.
    changes: list[api.FileDiff]

    @property
    def tree(self) -> list[tuple[str, File | Folder]]:
        return _build_tree([(file.change.path, file) for file in self.files])


def _build_tree(files: list[tuple[str, File]]) -> list[tuple[str, File | Folder]]:
    """Nest files by their paths, in their order. A folder that holds only another shares its row."""
    entries: list[tuple[str, File | Folder]] = []
    for (name, slash), group in groupby(files, lambda each: each[0].partition("/")[:2]):
        if not slash:
            entries += group
            continue
        inside = _build_tree([(path.partition("/")[2], file) for path, file in group])
        match inside:
            case [(inner_name, Folder() as inner)]:
                entries.append((f"{name}/{inner_name}", inner))
            case _:
                entries.append((name, Folder(inside)))
    return entries


def read_review(patch: Patch) -> Review:
    changes = patch.files()
    files = [File(number, change) for number, change in enumerate(changes[:MAX_FILES])]
    first = sum(end <= FIRST_LINES for end in accumulate(file.expected_lines for file in files))
    diffs, is_cut = _read_diffs(patch, patch.paths[:first]) if first else ([], False)
    for file, diff in zip(files[: 0 if is_cut else first], diffs, strict=False):
        files[file.number] = replace(file, diff=diff)
    return Review(*patch.trees, files, changes)


def read_file(patch: Patch, shown_path: str, *, whole: bool) -> tuple[FileDiff, bool]:
    """Return one file's diff, and whether it is cut short. With `whole`, it has the unchanged lines too."""
    paths = [path for path in patch.paths if printable(path) == shown_path]
    if not paths:
        raise TurnkeeperError.of("invalid_request", f"The diff has no file {shown_path!r}.")
    diffs, is_cut = _read_diffs(patch, paths, WHOLE_FILE if whole else 3)
    return replace(diffs[0], path=shown_path), is_cut


def _read_diffs(patch: Patch, paths: Sequence[str], context: int = 3) -> tuple[list[FileDiff], bool]:
    text, is_cut = patch.readable(MAX_FILE_BYTES, paths, context)
    # Git prints a file that became a link as two.
    groups = (list(group) for _, group in groupby(parse_patch(text), lambda diff: diff.path))
    diffs = [replace(parts[0], marked=[line for part in parts for line in part.marked]) for parts in groups]
    return diffs, is_cut
