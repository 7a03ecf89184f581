"""A task's branch in the user's repository. It never moves over their commits or under their checkout."""

from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.committed import is_on_users_ref
from turnkeeper.workspace.git import Git, lock_folder
from turnkeeper.workspace.objects import (
    EXECUTABLE,
    FILE,
    Change,
    Entry,
    compare,
    list_tree,
    merge_text,
    read_blobs,
)
from turnkeeper.workspace.snapshot.status import resolve_commit


def name_branch(name: str, git: Git | None = None) -> str:
    """Return the branch for a new task. Refuses one that the repository has."""
    listing = git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads") if git else ""
    # Some file systems ignore case.
    taken = listing.lower().split()
    # Git cannot have both a branch and a folder of branches by one name.
    branch = f"turnkeeper-{name}" if "turnkeeper" in taken else f"turnkeeper/{name}"
    if any(f"{other}/".startswith(f"{branch.lower()}/") for other in taken):
        raise TurnkeeperError.of("task_exists", f"The repository has a branch {branch} already.")
    return branch


def has_changes(git: Git, tip: str, base: str, commit: str) -> bool:
    """Tell whether `tip` has all that changed from `base` to `commit`, as it does after a squash merge."""
    files = list_tree(git, tip)
    return all(_has_change(git, files.get(change.path), change) for change in compare(git, base, commit))


def _has_change(git: Git, entry: Entry | None, change: Change) -> bool:
    if entry == change.new:
        return True
    if not (entry and change.old and change.new) or entry.mode != change.new.mode:
        return False
    versions = (entry, change.old, change.new)
    if any(version.mode not in (FILE, EXECUTABLE) for version in versions):
        return False
    with read_blobs(git, versions) as blobs:
        ours, old, new = map(blobs.for_merge, versions)
    return ours is not None and merge_text(git, ours, old, new) == ours


class Branch:
    """Calls block, and can be repeated."""

    def __init__(self, git_dir: str, name: str) -> None:
        self._git = Git(Path(git_dir), Path(git_dir))
        self._name = name
        self._ref = f"refs/heads/{name}"

    def move(self, old: str | None, new: str) -> str | None:
        """Move the branch, or make it. Returns why it had to stay where it is."""
        with lock_folder(self._git.folder):
            current = resolve_commit(self._git, self._ref)
            if current == new:
                return None
            if current not in (old, None):
                return f"The branch {self._name} has been moved by someone else"
            if self._is_checked_out():
                return f"The branch {self._name} is checked out"
            self._git.run(
                "update-ref", "--create-reflog", "-m", "turnkeeper task", self._ref, new, current or ""
            )
            return None

    def delete_if_merged(self) -> None:
        """Delete the branch if one of the user's own refs has all its commits."""
        if not self._git.folder.exists():
            return
        with lock_folder(self._git.folder):
            tip = resolve_commit(self._git, self._ref)
            if tip and is_on_users_ref(self._git, tip) and not self._is_checked_out():
                self._git.run("update-ref", "-d", self._ref, tip)

    def _is_checked_out(self) -> bool:
        return f"branch {self._ref}" in self._git.paths("worktree", "list", "--porcelain", "-z")
