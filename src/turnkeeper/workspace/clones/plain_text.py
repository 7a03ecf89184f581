"""Keeps files that git would encrypt out of a bundle. A clone has no filter to encrypt them."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from turnkeeper.api.changes import MAX_NAMED
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.formatting import join_names
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.objects import EXECUTABLE, FILE, compare_each
from turnkeeper.workspace.secrets import explain_unfiltered
from turnkeeper.workspace.snapshot.filters import LFS, find_filters
from turnkeeper.workspace.snapshot.objects import as_lines, read_objects
from turnkeeper.workspace.snapshot.state import encode_path


def refuse_plain_text(git: Git, tips: Iterable[str], base: str, *, uncommitted: Collection[str]) -> None:
    """Raise if a commit since `base` has such a file. The paths in `uncommitted` are encoded."""
    written = _list_written(git, tips, base)
    filters = _find_filters(git, {path for path, _ in written}, base)
    filtered = {(path, blob) for path, blob in written if path in filters}
    beginnings: dict[str, bytes] = {}
    for blob, _, piece in read_objects(git, {blob for _, blob in filtered}) if filtered else ():
        beginnings.setdefault(blob, piece[:64])
    reasons = {}
    for path, blob in sorted(filtered):
        stored = encode_path(path) not in uncommitted
        if beginnings[blob] and (
            reason := explain_unfiltered(filters[path], beginnings[blob], stored=stored)
        ):
            reasons[printable(path)] = reason
    if reasons:
        named = join_names([f"{path} ({reason})" for path, reason in reasons.items()])
        detail = f"The bundle would hold these files as plain text: {named}."
        raise TurnkeeperError.of("bundle_plain_text", detail, paths=list(reasons)[:MAX_NAMED])


def _list_written(git: Git, tips: Iterable[str], base: str) -> set[tuple[str, str]]:
    """Return the path and the blob of each version of a file that the commits add."""
    lines = git.text("rev-list", "--parents", "--stdin", input=as_lines([*tips, f"^{base}"])).splitlines()
    # A stash keeps its untracked files in a commit with no parent.
    spans = [(parents[0] if parents else base, commit) for commit, *parents in map(str.split, lines)]
    return {
        (change.path, change.new.blob)
        for changes in compare_each(git, spans)
        for change in changes
        if change.new and change.new.mode in (FILE, EXECUTABLE)
    }


def _find_filters(git: Git, paths: Collection[str], base: str) -> dict[str, str]:
    """Return the filter of each path, also where the session has taken it out of `.gitattributes`."""
    assert git.git_dir
    at_base = replace(git, index=git.git_dir / "base")
    at_base.run("read-tree", base)
    filters = find_filters(git, paths) | find_filters(at_base, paths, as_staged=True)
    return {path: name for path, name in filters.items() if name != LFS}
