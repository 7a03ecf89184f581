"""Carries index entries between the two git folders. The file itself never leaves the sandbox."""

import hashlib
import re
from collections.abc import Iterator

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.git import Git, Repository, join_paths, split_paths
from turnkeeper.workspace.objects import SUBMODULE
from turnkeeper.workspace.private_git.refs import READ_TIMEOUT, require_id
from turnkeeper.workspace.snapshot.filters import LFS, find_filters
from turnkeeper.workspace.snapshot.state import decode_path
from turnkeeper.workspace.snapshot.status import read_status
from turnkeeper.workspace.worktrees.filtered_index import record_as_unchanged

# For each path, "MODE ID STAGE" of each stage, then `_SKIPPED` if a sparse checkout leaves the file out.
Entries = dict[str, list[str]]

_SKIPPED = "skip-worktree"
_LINE = re.compile(r"(\S) ([0-7]{6} [0-9a-f]+ [0-3])\t(.+)", re.DOTALL)
_EMPTY_BLOBS = {hashlib.new(name, b"blob 0\0").hexdigest() for name in ("sha1", "sha256")}


def read_entries(git: Git) -> Entries:
    """Return the index, without the paths of `git add --intent-to-add`, which have nothing staged."""
    entries: Entries = {}
    has_empty_file = False
    for line in git.paths("ls-files", "-z", "--stage", "-t", timeout=READ_TIMEOUT):
        if not (match := _LINE.fullmatch(line)):
            raise TurnkeeperError.of("git_failed", f"Git gave {line[:80]!r} in place of an index entry.")
        tag, entry, path = match.groups()
        entries.setdefault(path, []).extend([entry, _SKIPPED] if tag == "S" else [entry])
        has_empty_file |= entry[7:-2] in _EMPTY_BLOBS
    if has_empty_file:
        for path in _list_differing(git, "--name-only", "--diff-filter=A") or ():
            entries.pop(path, None)
    return entries


def find_changes(before: Entries, after: Entries) -> Entries:
    """Return the entries that differ, with an empty list for a path that has gone."""
    return {
        path: after.get(path, [])
        for path in before.keys() | after.keys()
        if before.get(path) != after.get(path)
    }


def list_blobs(entries: Entries) -> Iterator[str]:
    stages = (entry.split() for stages in entries.values() for entry in stages if entry != _SKIPPED)
    return (require_id(id) for mode, id, _ in stages if mode != SUBMODULE)


def write_entries(git: Git, current: Entries, changes: Entries) -> None:
    """Replace those paths' entries. Git itself refuses a path such as `../x` or `.git/x`."""
    if not changes:
        return
    # Mode 0 removes all of a path's stages.
    lines = [f"0 {current[path][0].split()[1]}\t{path}" for path in changes if path in current]
    lines += [f"{entry}\t{path}" for path, stages in changes.items() for entry in stages if entry != _SKIPPED]
    git.run("update-index", "-z", "--index-info", input=join_paths(lines))
    if skipped := [path for path, stages in changes.items() if _SKIPPED in stages]:
        git.run("update-index", "-z", "--skip-worktree", "--stdin", input=join_paths(skipped))


def refresh_filtered(inner: Git, outer: Repository) -> bool:
    """Tell the outer index which filtered files are as staged, since no git of ours runs a filter there.

    Returns whether it wrote. LFS needs none of this, because a pointer has its file's hash.
    """
    git = outer.git()
    if not any(key.startswith("filter.") and not key.startswith(f"filter.{LFS}.") for key in git.config):
        return False
    modified = [decode_path(entry.path) for entry in read_status(git) if entry.differs_from]
    filtered = find_filters(git, modified)
    # Unlike `--name-only`, this compares contents.
    if not filtered or (differing := _list_differing(inner, "--numstat")) is None:
        return False
    unchanged = filtered.keys() - {line.split("\t", 2)[-1] for line in differing}
    if unchanged:
        record_as_unchanged(outer, sorted(unchanged))
    return bool(unchanged)


def set_submodules_watched(git: Git, entries: Entries, *, watched: bool) -> None:
    """Let git look inside submodules, or keep it out, where it would obey a config that the agent wrote."""
    paths = [path for path, stages in entries.items() if re.fullmatch(f"{SUBMODULE} .* 0", stages[0])]
    if paths:
        flag = "--no-assume-unchanged" if watched else "--assume-unchanged"
        tagged = git.paths("ls-files", "-z", "-v", "--", *(f":(literal){path}" for path in paths))
        if wrong := [line[2:] for line in tagged if line[0].isupper() != watched]:
            git.run("update-index", "-z", flag, "--stdin", input=join_paths(wrong))


def _list_differing(git: Git, *flags: str) -> list[str] | None:
    """Compare the files with the index. None if git cannot, as when a filter is missing."""
    done = git.attempt("diff-files", "-z", *flags, timeout=READ_TIMEOUT)
    return None if done.returncode else split_paths(done.stdout)
