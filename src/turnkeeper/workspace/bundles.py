"""A clone's work as a git bundle: its new commits, and one more with whatever is not committed."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from turnkeeper.protocol.changes import counted
from turnkeeper.workspace.carry.state import native
from turnkeeper.workspace.carry.status import IGNORED, commit_id, read_status
from turnkeeper.workspace.git import Git, join_paths

_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Turnkeeper"), ("EMAIL", "bundle@turnkeeper.invalid"))
}


@dataclass(frozen=True)
class _Work:
    # In a scratch git folder, which borrows the clone's objects.
    git: Git
    head: str
    new_commits: int
    tree: str
    changed: list[str]
    nested_repositories: list[str]

    @property
    def fingerprint(self) -> str:
        return f"{self.head} {self.tree}"


@contextmanager
def _work_in(clone: Path, base: str) -> Iterator[_Work]:
    theirs = Git(clone, clone / ".git")
    head, format = theirs.text("rev-parse", "HEAD", "--show-object-format").split()
    paths = [entry.path for entry in read_status(theirs) if entry.code != IGNORED and not entry.submodule]
    changed = [path for path in paths if not path.endswith("/")]
    with tempfile.TemporaryDirectory(dir=clone.parent.parent) as name:
        scratch = Path(name)
        Git(scratch, ours=True).run("init", "--quiet", "--bare", "--template=", f"--object-format={format}")
        (scratch / "objects" / "info" / "alternates").write_bytes(bytes(clone / ".git" / "objects"))
        git = Git(clone, scratch, ours=True, env=_AUTHOR)
        git.run("read-tree", head)
        files = join_paths(map(native, changed))
        git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=files)
        new_commits = int(git.text("rev-list", "--count", head, f"^{base}", "--"))
        nested = [path for path in paths if path.endswith("/")]
        yield _Work(git, head, new_commits, git.text("write-tree"), changed, nested)


def write_bundle(clone: Path, base: str, branch: str, output: IO[bytes]) -> str:
    """For a repository that has `base`. It returns the work's fingerprint, and leaves the clone as it is."""
    with _work_in(clone, base) as work:
        git, tip = work.git, work.head
        # Git refuses a bundle with no commit.
        if work.changed or not work.new_commits:
            tip = git.text("commit-tree", "-p", tip, "-m", "Uncommitted work", work.tree)
        git.run("update-ref", "--no-deref", "HEAD", tip)
        git.run("update-ref", f"refs/heads/{branch}", tip)
        git.run("bundle", "create", "--quiet", "-", "HEAD", branch, f"^{base}", output=output)
        return work.fingerprint


def unfetched_work(clone: Path, base: str, bundled: str, pushed: Callable[[str], bool]) -> list[str]:
    """What only the clone has, ignored files apart. `bundled` is the last bundle's fingerprint, if any."""
    with _work_in(clone, base) as work:
        found = [] if work.fingerprint == bundled else work.changed
        if work.new_commits and work.head not in bundled and not pushed(work.head):
            found = [counted(work.new_commits, "commit"), *found]
    git = Git(clone, clone / ".git")
    if git.run("rev-list", "-1", "--branches", "--not", "HEAD", base, "--remotes", "--"):
        found.append("commits on another branch")
    if commit_id(git, "refs/stash"):
        found.append("the stash")
    return found + work.nested_repositories
