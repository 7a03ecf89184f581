"""Where a user's checkout can be cloned from, for a cluster, whose workers cannot read the folder itself."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.workspace.git import Git, Repository
from turnkeeper.workspace.snapshot.status import (
    IGNORED,
    Entry,
    query_git,
    read_current_branch,
    read_status,
    resolve_commit,
)

_HTTP_CREDENTIALS = re.compile(r"^(https?://)[^/]*@")


def choose_remote(git: Git, branch: str | None) -> str | None:
    """Return the remote that a branch tracks, or else `origin`, or else the only one."""
    remotes = git.text("remote").split()
    likely = (query_git(git, "config", f"branch.{branch}.remote"), "origin")
    return next((name for name in likely if name in remotes), remotes[0] if len(remotes) == 1 else None)


@dataclass(frozen=True)
class Checkout:
    """A user's checkout, with the remote that it can be cloned from."""

    git: Git
    remote: str
    url: str

    @classmethod
    def find(cls, folder: Path) -> Self:
        repository = Repository.find(folder) if folder.is_dir() else None
        if repository is None:
            raise TurnkeeperError.of("repository_required", f"{folder} is not in a git repository.")
        git = repository.git()
        remote = choose_remote(git, read_current_branch(git))
        if remote is None:
            raise TurnkeeperError.of("repository_required", f"{repository.root} has no remote `origin`.")
        return cls(git, remote, _HTTP_CREDENTIALS.sub(r"\1", git.text("remote", "get-url", "--", remote)))

    def pushed_head(self) -> str | None:
        """Return HEAD's commit, if the remote had it when it was last fetched."""
        head = resolve_commit(self.git, "HEAD")
        unpushed = head and self.git.text("rev-list", "-1", head, "--not", f"--remotes={self.remote}", "--")
        return None if unpushed else head

    def changes(self) -> list[Entry]:
        return [entry for entry in read_status(self.git) if entry.code != IGNORED]
