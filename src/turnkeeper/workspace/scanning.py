"""Brings a checkpoint folder's index up to date. If nothing has changed, that takes one `git status`."""

import os
import stat
from dataclasses import replace
from functools import cached_property

from turnkeeper.workspace.git import Git, join_paths
from turnkeeper.workspace.scope import Gaps, Scope, folders_of, is_among

# The index is ours, so git may keep in it what it learns.
_MAY_REFRESH = {"GIT_OPTIONAL_LOCKS": "1"}
_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching")


class Scan:
    def __init__(self, git: Git, scope: Scope) -> None:
        self._git, self._scope = git, scope
        self._private = set(scope.private)
        self._add: list[str] = []
        self._drop: list[str] = []
        self._skipped: dict[str, str] = {}
        # Whether the index may now differ from HEAD.
        self.changed = False

    def run(self, *, newly_tracked: bool) -> Gaps:
        """`newly_tracked` says that the user may have added an ignored file by force."""
        prefix, ignored = self._scope.prefix, []
        for line in replace(self._git, env=_MAY_REFRESH).paths(*_STATUS, "--", f":(literal){prefix or '.'}"):
            staged, unstaged, path = line[0], line[1], line[3:]
            # An earlier scan was cut short before its commit.
            self.changed |= staged not in " ?!"
            if self._private and is_among(path, self._private):
                continue
            if unstaged == "!":
                ignored.append(path)
            elif unstaged == "D":
                self._drop.append(path)
            elif unstaged != " ":
                self._consider(path, indexed=unstaged != "?")
        if ignored and newly_tracked:
            names = set(ignored)
            for path in self._tracked:
                if path.startswith(prefix) and is_among(path, names):
                    self._consider(path, indexed=False)
        if set(folders_of(prefix)).intersection(ignored):
            self._skipped[prefix] = "git ignores the whole workspace"
        for paths, action in ((self._drop, ["--force-remove"]), (self._add, ["--add", "--replace"])):
            if paths:
                self._git.run("update-index", "-z", *action, "--stdin", input=join_paths(sorted(paths)))
                self.changed = True
        added = set(self._add)
        return Gaps(self._skipped, [path for path in ignored if path not in added])

    def _consider(self, path: str, *, indexed: bool) -> None:
        try:
            reason = self._reason_to_skip(path)
        except (FileNotFoundError, NotADirectoryError):
            self._drop.append(path)
            return
        if reason is None:
            self._add.append(path)
            return
        self._skipped[path] = reason
        if indexed:
            self._drop.append(path)

    def _reason_to_skip(self, path: str) -> str | None:
        file, limit = f"{self._scope.root}/{path}", self._scope.max_untracked_bytes
        found = os.lstat(file)
        if stat.S_ISLNK(found.st_mode):
            return None
        if stat.S_ISDIR(found.st_mode):
            return "a repository of its own"
        if not stat.S_ISREG(found.st_mode) or not os.access(file, os.R_OK):
            return "not a readable file"
        if found.st_size > limit and path not in self._tracked:
            return f"untracked and over {limit / 2**20:g} MiB"
        return None

    @cached_property
    def _tracked(self) -> set[str]:
        return set(self._scope.repository.git().paths("ls-files", "-z"))
