"""Deletes files to make room for others, keeping in the trash what no commit of the user's gives back."""

from collections.abc import Iterable

from turnkeeper.workspace.committed import committed_entries
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.objects import detect_algorithm, list_tree
from turnkeeper.workspace.trash.entries import Cause, Edit, Trash
from turnkeeper.workspace.trash.rewriting import Rewriter
from turnkeeper.workspace.tree import Version, WorkingTree


class Clearing:
    """Clears paths of a checkout that is moving from the commit `before` to `after`."""

    def __init__(self, trash: Trash, cause: Cause, git: Git, before: str, after: str) -> None:
        committed = committed_entries(git, before) | set(list_tree(git, after).values())
        self._rewriter = Rewriter(trash, cause, git.folder, committed)
        self._tree = WorkingTree(git.folder)
        self._algorithm = detect_algorithm(before)

    def read(self, paths: Iterable[str]) -> dict[str, Version]:
        return {path: found for path in paths if (found := self._tree.version(path, self._algorithm))}

    def delete(self, files: dict[str, Version]) -> None:
        """Delete all that `read` found, or raise ChangedMeanwhile and delete none."""
        edits = [Edit(path, found.entry, None) for path, found in files.items()]
        self._rewriter.rewrite(edits, lambda _: ())
