"""Diffs as files of numbered, highlighted lines."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from turnkeeper.formatting import to_diff_lines
from turnkeeper.server.console.markup import find_lexer_for_path, highlight

_HUNK = re.compile(r"@@ -(\d{1,12})(?:,\d+)? \+(\d{1,12})")
_FILE = re.compile(r"^diff --git ", re.MULTILINE)
_KINDS = {"+": "added", "-": "removed", "@": "hunk", "\\": "hunk"}


@dataclass(frozen=True)
class Line:
    kind: str
    old: int | None
    new: int | None
    html: Markup


@dataclass(frozen=True)
class FileDiff:
    path: str
    # Such as "new file" or "renamed".
    note: str
    # Each with its mark.
    marked: list[str]

    def count(self, mark: str) -> int:
        return sum(line.startswith(mark) for line in self.marked)

    def lines(self, limit: int | None = None) -> Iterator[Line]:
        marked = self.marked[:limit]
        kinds = [_KINDS.get(line[:1], "context") for line in marked]
        source = [line[1:] for line, kind in zip(marked, kinds, strict=True) if kind != "hunk"]
        coloured = iter(highlight(source, find_lexer_for_path(self.path)))
        old = new = 0
        for line, kind in zip(marked, kinds, strict=True):
            if kind == "hunk":
                if hunk := _HUNK.match(line):
                    old = int(hunk[1]) - 1
                    new = int(hunk[2]) - 1
                yield Line(kind, None, None, highlight([line], None)[0])
                continue
            in_old = kind != "added"
            in_new = kind != "removed"
            old = old + in_old
            new = new + in_new
            yield Line(kind, old if in_old else None, new if in_new else None, next(coloured))


def with_folding(files: Iterable[FileDiff], lines: int) -> Iterator[tuple[FileDiff, bool]]:
    """Yield each file, and whether it is folded so that no more than `lines` lines are shown in all."""
    for file in files:
        folded = len(file.marked) > lines
        lines -= 0 if folded else len(file.marked)
        yield file, folded


def parse_change(change: Mapping[str, Any], workspace: str) -> FileDiff:
    """Return one file of a patch that Codex applies."""
    note = {"add": "new file", "delete": "deleted"}.get(change["kind"], "")
    path, moved = ((change.get(key) or "").removeprefix(f"{workspace}/") for key in ("path", "moved_to"))
    return FileDiff(path, f"moved to {moved}" if moved else note, to_diff_lines(change))


def parse_patch(patch: str) -> list[FileDiff]:
    """Return the files of a diff as git prints it."""
    return [_parse_section(section) for section in _FILE.split(patch)[1:]]


def _parse_section(section: str) -> FileDiff:
    header, found, hunks = section.partition("\n@@")
    names, *facts = header.split("\n")
    renamed = [fact.split(" ", 2)[2] for fact in facts if fact.startswith(("rename from ", "rename to "))]
    # Unless the file was renamed, `names` is the same path twice, so spaces in it do no harm.
    path = renamed[-1] if renamed else names[len(names) // 2 + 1 :].replace("b/", "", 1)
    notes = {
        "new file": "new file",
        "deleted file": "deleted",
        "new mode": "mode changed",
        "Binary files": "binary",
        "GIT binary": "binary",
    }
    said = [note for start, note in notes.items() if any(fact.startswith(start) for fact in facts)]
    if renamed:
        said.append(f"renamed from {renamed[0]}")
    marked = f"@@{hunks}".replace("\r\n", "\n").removesuffix("\n").split("\n") if found else []
    return FileDiff(path, ", ".join(said), marked)
