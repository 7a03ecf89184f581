"""What the user's own refs hold, and so needs no other copy. A session's branch is not among them."""

import contextlib
from collections.abc import Collection

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import LINK, Entry, list_changes, list_tree
from turnkeeper.workspace.snapshot.objects import as_lines

# As arguments of `git rev-list`.
USERS_REFS = (
    *("--exclude=turnkeeper/*", "--exclude=turnkeeper-*", "--branches"),
    *("--tags", "--exclude=*/turnkeeper/*", "--remotes"),
)
# Git gives a file one of these, by the umask.
_ORDINARY_PERMISSIONS = (0o644, 0o664, 0o755, 0o775)
_MAX_SEARCHED_COMMITS = 1000


def is_on_users_ref(git: Git, commit: str) -> bool:
    outside = git.attempt("rev-list", "-1", commit, "--not", *USERS_REFS, "--")
    return not (outside.returncode or outside.stdout)


def committed_entries(git: Git, *commits: str) -> set[Entry]:
    """Return the files in those commits that are on one of the user's refs. Empty if git cannot tell."""
    entries: set[Entry] = set()
    for commit in commits:
        with contextlib.suppress(TurnkeeperError):
            if is_on_users_ref(git, commit):
                entries.update(list_tree(git, commit).values())
    return entries


def find_past_entries(git: Git, paths: Collection[str]) -> set[Entry]:
    """Return the versions of these paths in the history of the user's refs. Empty if git cannot tell."""
    # Git reads one path a line.
    pathspecs = [f":(top,literal){path}" for path in paths if "\n" not in path]
    if not pathspecs:
        return set()
    search = ("rev-list", "--full-history", "--no-merges", f"-{_MAX_SEARCHED_COMMITS}", *USERS_REFS)
    try:
        commits = git.text(*search, "--stdin", input=as_lines(["--", *pathspecs])).split()
        changes = [change for change in list_changes(git, commits) if change.path in paths]
    except TurnkeeperError:
        return set()
    return {entry for change in changes for entry in (change.old, change.new) if entry}


def is_committed(entry: Entry, permissions: int | None, committed: set[Entry]) -> bool:
    """Whether a commit gives back both a file's bytes and its mode."""
    return entry in committed and (entry.mode == LINK or permissions in (None, *_ORDINARY_PERMISSIONS))


def list_stashes(git: Git) -> list[str]:
    return git.attempt("rev-list", "--walk-reflogs", "refs/stash", "--").stdout.decode().split()


def find_objects_since(git: Git, base: str) -> set[str]:
    """Return the ids of all that the user has committed or stashed since `base`."""
    tips = (*USERS_REFS, *list_stashes(git))
    return set(git.text("rev-list", "--objects", "--no-object-names", *tips, f"^{base}").split())
