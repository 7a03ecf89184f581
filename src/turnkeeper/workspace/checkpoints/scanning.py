"""Brings a checkpoint folder's index up to date. If nothing has changed, that takes one `git status`."""

import os
import re
import stat
from collections import Counter
from dataclasses import replace
from functools import cached_property

from turnkeeper.workspace.checkpoints.scope import Gaps, Scope
from turnkeeper.workspace.git import Git, join_paths
from turnkeeper.workspace.paths import is_among, list_parent_folders

# The index is ours, so git may keep in it what it learns.
_MAY_REFRESH = {"GIT_OPTIONAL_LOCKS": "1"}
_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching")
# A turn waits for this, and git waits for ever on a `.gitignore` that is a FIFO.
_STATUS_TIMEOUT = 120
# How many times the limit for one file the new files in a folder may add up to.
FOLDER_FACTOR = 25
# Under WSL, `apply` would write such a path into the git folder of a checkout on a Windows drive.
GIT_ON_NTFS = re.compile(r"(?:^|[/\\])(?:\.git|git~1)[. ]*(?:$|[/\\:])", re.IGNORECASE)


class Scan:
    """One pass that brings a checkpoint folder's index up to date."""

    def __init__(self, git: Git, scope: Scope) -> None:
        self._git = git
        self._scope = scope
        self._private = set(scope.private)
        self._add: set[str] = set()
        # The sizes of those that are not in the index yet.
        self._new: dict[str, int] = {}
        self._drop: list[str] = []
        self._skipped: dict[str, str] = {}
        # Whether the index may now differ from HEAD.
        self.changed = False

    @property
    def updated(self) -> set[str]:
        """The paths that were written to the index, or dropped from it."""
        return {*self._add, *self._drop}

    def run(self, last: Gaps, *, newly_tracked: bool) -> Gaps:
        """Update the index, and return what it leaves out.

        `newly_tracked` says that the user may have added an ignored file by force.
        """
        prefix = self._scope.prefix
        ignored = []
        git = replace(self._git, env=_MAY_REFRESH)
        for line in git.paths(*_STATUS, "--", f":(literal){prefix or '.'}", timeout=_STATUS_TIMEOUT):
            staged = line[0]
            unstaged = line[1]
            path = line[3:]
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
        absent = self._find_forced(set(ignored), last.absent, newly_tracked=newly_tracked)
        if set(list_parent_folders(prefix)).intersection(ignored):
            self._skipped[prefix] = "git ignores the whole workspace"
        self._skip_heavy_folders()
        for paths, action in ((self._drop, ["--force-remove"]), (self._add, ["--add", "--replace"])):
            if paths:
                self._git.run("update-index", "-z", *action, "--stdin", input=join_paths(sorted(paths)))
                self.changed = True
        ignored = [path for path in ignored if path not in self._add]
        return Gaps(self._skipped, ignored, sorted(absent - self._add - self._skipped.keys()))

    def _find_forced(self, ignored: set[str], absent: list[str], *, newly_tracked: bool) -> set[str]:
        """Take in the files that the user tracks against a rule. Returns those that are deleted."""
        missing = {path for path in absent if not newly_tracked or path in self._tracked}
        if self._drop:
            matching = self._git.paths("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
            missing |= {path for path in set(matching).intersection(self._drop) if path in self._tracked}
        new_rules = any(path.endswith(".gitignore") for path in self._add)
        for path in self._tracked if ignored and (newly_tracked or new_rules) else absent:
            if path.startswith(self._scope.prefix) and is_among(path, ignored):
                if os.path.lexists(f"{self._scope.root}/{path}"):
                    self._consider(path, indexed=False)
                else:
                    missing.add(path)
        return missing

    def _consider(self, path: str, *, indexed: bool) -> None:
        try:
            found = os.lstat(f"{self._scope.root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            self._drop.append(path)
            return
        if reason := self._reason_to_skip(path, found):
            self._skipped[path] = reason
            if indexed:
                self._drop.append(path)
        else:
            self._add.add(path)
            if not indexed:
                self._new[path] = found.st_size

    def _skip_heavy_folders(self) -> None:
        """Skip the innermost folders that are over the limit, such as a data set that nobody has ignored."""
        limit = FOLDER_FACTOR * self._scope.max_untracked_bytes
        if sum(self._new.values()) <= limit:
            return
        untracked = {path: size for path, size in self._new.items() if path not in self._tracked}
        weights: Counter[str] = Counter()
        for path, size in untracked.items():
            weights.update(dict.fromkeys(list_parent_folders(path), size))
        heavy = set()
        for folder in sorted(weights, key=len, reverse=True):
            if weights[folder] > limit:
                heavy.add(folder)
                weights.subtract(dict.fromkeys(list_parent_folders(folder), weights[folder]))
        self._skipped |= dict.fromkeys(heavy, f"over {limit / 2**20:g} MiB of untracked files")
        self._add -= {path for path in untracked if is_among(path, heavy)}

    def _reason_to_skip(self, path: str, found: os.stat_result) -> str | None:
        file = f"{self._scope.root}/{path}"
        limit = self._scope.max_untracked_bytes
        if GIT_ON_NTFS.search(path):
            return "a name that Windows takes for .git"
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
