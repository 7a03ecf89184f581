"""What the user's own refs hold, and so needs no other copy. A session's branch is not among them."""

import contextlib

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import list_tree

# As arguments of `git rev-list`.
USERS_REFS = (
    *("--exclude=turnkeeper/*", "--exclude=turnkeeper-*", "--branches"),
    *("--tags", "--exclude=*/turnkeeper/*", "--remotes"),
)


def is_on_users_ref(git: Git, commit: str) -> bool:
    outside = git.attempt("rev-list", "-1", commit, "--not", *USERS_REFS, "--")
    return not (outside.returncode or outside.stdout)


def committed_blobs(git: Git, *commits: str) -> set[str]:
    """The ids of the files in those commits that are on one of the user's refs. None if git cannot tell."""
    blobs: set[str] = set()
    for commit in commits:
        with contextlib.suppress(TurnkeeperError):
            if is_on_users_ref(git, commit):
                blobs.update(entry.blob for entry in list_tree(git, commit).values())
    return blobs


def objects_since(git: Git, base: str) -> set[str]:
    """The ids of all that the user has committed or stashed since `base`."""
    stashes = git.attempt("rev-list", "--walk-reflogs", "refs/stash", "--").stdout.decode().split()
    return set(
        git.text("rev-list", "--objects", "--no-object-names", *USERS_REFS, *stashes, f"^{base}").split()
    )
