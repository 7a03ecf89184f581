"""Finds the work in a clone that its changes in `git status` do not show. Paths are encoded."""

import os
from collections.abc import Mapping
from pathlib import Path

from turnkeeper.workspace.git import Git, Repository, find_git_dirs, join_paths
from turnkeeper.workspace.regenerable import holds_repository, is_made_again
from turnkeeper.workspace.snapshot.capture import IGNORED_FILES, NESTED_REPOSITORY, SUBMODULE_CONTENTS
from turnkeeper.workspace.snapshot.disk import lstat_at
from turnkeeper.workspace.snapshot.objects import as_lines
from turnkeeper.workspace.snapshot.scratch import open_scratch_repository
from turnkeeper.workspace.snapshot.state import GITLINK, decode_path, encode_path
from turnkeeper.workspace.snapshot.status import IGNORED, read_index, read_status

STASH = "refs/stash"
TAGS = "refs/tags/"


def open_clone(clone: Path) -> Repository:
    return Repository(clone, clone / ".git", clone / ".git")


def find_unwatched_edits(repository: Repository, scratch_parent: Path) -> list[str]:
    """Return the skip-worktree and assume-unchanged files that differ from the index."""
    lines = [
        f"{entry.mode} {entry.object}\t{decode_path(path)}"
        for path, entry in read_index(repository.git()).items()
        if entry.unwatched and entry.mode != GITLINK and lstat_at(repository.root, path)
    ]
    if not lines:
        return []
    with open_scratch_repository(repository, scratch_parent) as scratch:
        git = Git(scratch.root, scratch.git_dir, ours=True)
        git.run("update-index", "-z", "--index-info", input=join_paths(lines))
        return [encode_path(path) for path in git.paths("ls-files", "-z", "--modified")]


def find_own_refs(git: Git, base: str, remote_tags: Mapping[str, str]) -> dict[str, str]:
    """Return the object of each new tag, stash, and ref with commits that neither HEAD nor a remote has."""
    lines = git.text("for-each-ref", "--format=%(refname) %(objectname)").split("\n")
    refs = dict(line.split(" ") for line in lines if line and not line.startswith("refs/remotes/"))
    own = {name: id for name, id in refs.items() if name.startswith(TAGS) and remote_tags.get(name) != id}
    others = {name: id for name, id in refs.items() if not name.startswith(TAGS) and name != STASH}
    known = ("--not", "HEAD", base, "--remotes", "--")
    unpushed = set(git.text("rev-list", "--stdin", *known, input=as_lines(others.values())).split())
    own |= {name: id for name, id in others.items() if id in unpushed}
    if STASH in refs:
        stashes = git.text("rev-list", "--walk-reflogs", STASH, "--").split() or [refs[STASH]]
        own |= {f"{STASH}/{number}": id for number, id in enumerate(stashes)}
    return own


def find_untrackable(repository: Repository, scratch_parent: Path) -> dict[str, str]:
    """Return the work that no commit of this repository can hold, each path with what it is."""
    git = repository.git()
    found = {}
    for entry in read_status(git):
        if entry.code == IGNORED:
            if _holds_files(repository.root, decode_path(entry.path)):
                found[entry.path] = IGNORED_FILES
        elif entry.path.endswith("/"):
            found[entry.path] = NESTED_REPOSITORY
        elif entry.submodule and entry.code[1] != " ":
            found[entry.path] = SUBMODULE_CONTENTS
    for path, indexed in read_index(git).items():
        if indexed.mode == GITLINK and _submodule_has_work(
            repository.root / decode_path(path), scratch_parent
        ):
            found[path] = SUBMODULE_CONTENTS
    # `git submodule deinit` empties the folder, and leaves the commits here.
    for git_dir in find_git_dirs(repository.git_dir / "modules"):
        if _has_unpushed_commits(Git(git_dir, git_dir)):
            name = git_dir.relative_to(repository.git_dir / "modules").as_posix()
            found.setdefault(encode_path(name), "a submodule's commits")
    return found


def _holds_files(root: Path, path: str) -> bool:
    """Return whether an ignored path has a file that no tool makes again. A folder's path ends in a slash."""
    if is_made_again(root, path):
        return path.endswith("/") and holds_repository(root / path)
    if not path.endswith("/"):
        return True
    with os.scandir(root / path) as children:
        names = [child.name + ("/" if child.is_dir(follow_symlinks=False) else "") for child in children]
    return any(_holds_files(root, path + name) for name in names)


def _submodule_has_work(folder: Path, scratch_parent: Path) -> bool:
    if folder.is_symlink() or not folder.is_dir() or not any(folder.iterdir()):
        return False
    repository = Repository.find(folder)
    if repository is None or repository.root != folder.resolve():
        # It was never checked out, so git sees nothing that is put there.
        return True
    git = repository.git()
    return bool(
        any(entry.code != IGNORED for entry in read_status(git))
        or _has_unpushed_commits(git)
        or find_unwatched_edits(repository, scratch_parent)
        or find_untrackable(repository, scratch_parent)
    )


def _has_unpushed_commits(git: Git) -> bool:
    return bool(git.run("rev-list", "-1", "--all", "--not", "--remotes", "--"))
