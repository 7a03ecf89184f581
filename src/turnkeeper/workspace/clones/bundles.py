"""A clone's work as a git bundle: its new commits, and one more with whatever is not committed.

Other branches, new tags, stashes and content that is only staged get refs of their own in it.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from turnkeeper.formatting import pluralize
from turnkeeper.workspace.clones.empty import EMPTY_SOURCE
from turnkeeper.workspace.clones.plain_text import refuse_plain_text
from turnkeeper.workspace.clones.unsaved import TAGS, find_own_refs, find_unwatched_edits, open_clone
from turnkeeper.workspace.git import Git, join_paths
from turnkeeper.workspace.snapshot.objects import as_lines
from turnkeeper.workspace.snapshot.scratch import open_scratch_repository
from turnkeeper.workspace.snapshot.state import ABSENT, Staged, decode_path, encode_path
from turnkeeper.workspace.snapshot.status import IGNORED, read_index, read_status, write_index

_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Turnkeeper"), ("EMAIL", "bundle@turnkeeper.invalid"))
}
_EXTRAS = "refs/turnkeeper/"


@dataclass(frozen=True)
class _Work:
    # In a scratch git folder, which borrows the clone's objects.
    git: Git
    head: str
    new_commits: int
    tree: str
    changed: list[str]
    # The paths whose staged content is not in `tree`, and if there are any, the index as a tree.
    only_staged: list[str]
    staged_tree: str | None
    refs: dict[str, str]

    @property
    def fingerprint(self) -> list[str]:
        """One word for each part, so that a change to one part leaves the others counted as fetched."""
        refs = hashlib.sha256(repr(sorted(self.refs.items())).encode()).hexdigest()
        return [self.head, self.tree, self.staged_tree or "-", refs]


@contextmanager
def _read_work(clone: Path, base: str, remote_tags: Mapping[str, str]) -> Iterator[_Work]:
    repository = open_clone(clone)
    session_folder = clone.parent.parent
    theirs = repository.git()
    head = theirs.text("rev-parse", "HEAD")
    entries = [entry for entry in read_status(theirs) if entry.code != IGNORED]
    paths = {entry.path for entry in entries if not entry.submodule and not entry.path.endswith("/")}
    changed = sorted(paths.union(find_unwatched_edits(repository, session_folder)))
    with open_scratch_repository(repository, session_folder) as scratch:
        git = Git(clone, scratch.git_dir, ours=True, env=_AUTHOR)
        git.run("read-tree", head)
        files = join_paths(map(decode_path, changed))
        git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=files)
        staged = [item for entry in entries for item in entry.staged if item.stage == 0]
        only_staged = _find_only_staged(git, staged)
        staged_git = replace(git, index=scratch.git_dir / "staged")
        yield _Work(
            git,
            head,
            new_commits=int(git.text("rev-list", "--count", head, f"^{base}", "--")),
            tree=git.text("write-tree"),
            changed=changed,
            only_staged=only_staged,
            staged_tree=_write_staged_tree(staged_git, head, staged) if only_staged else None,
            refs=find_own_refs(theirs, base, remote_tags),
        )


def _find_only_staged(git: Git, staged: list[Staged]) -> list[str]:
    on_disk = {(path, entry.object) for path, entry in read_index(git).items()}
    return [item.path for item in staged if item.mode != ABSENT and (item.path, item.object) not in on_disk]


def _write_staged_tree(git: Git, head: str, staged: list[Staged]) -> str:
    git.run("read-tree", head)
    write_index(git, staged)
    return git.text("write-tree")


def write_bundle(
    clone: Path,
    base: str,
    remote_tags: Mapping[str, str],
    branch: str,
    output: IO[bytes],
    *,
    allow_plain_text: bool,
) -> str:
    """Write a bundle for a repository that has `base`, and return the work's fingerprint."""
    with _read_work(clone, base, remote_tags) as work:
        git = work.git
        tip = work.head
        if work.changed:
            tip = git.text("commit-tree", "-p", tip, "-m", "Uncommitted work", work.tree)
        refs = {"HEAD": tip, f"refs/heads/{branch}": tip}
        if work.staged_tree:
            staged = git.text("commit-tree", "-p", work.head, "-m", "Staged work", work.staged_tree)
            refs[f"{_EXTRAS}staged"] = staged
        for name, id in work.refs.items():
            refs[name if name.startswith(TAGS) else _EXTRAS + name.removeprefix("refs/")] = id
        if not allow_plain_text:
            refuse_plain_text(git, refs.values(), base, uncommitted=work.changed)
        _pack_refs(git, refs, base, output)
        return " ".join(work.fingerprint)


def _pack_refs(git: Git, refs: Mapping[str, str], base: str, output: IO[bytes]) -> None:
    """Write git's bundle format. `git bundle create` would drop a new tag on an old commit."""
    signature = "# v2 git bundle" if len(base) == 40 else "# v3 git bundle\n@object-format=sha256"
    # Nobody else has an empty workspace's first commit, so its bundle is whole, for `git clone`.
    needed = [] if base == EMPTY_SOURCE.commit else [base]
    prerequisites = (f"-{commit} " for commit in needed)
    output.write(as_lines([signature, *prerequisites, *(f"{id} {name}" for name, id in refs.items()), ""]))
    output.flush()
    wanted = as_lines([*refs.values(), *(f"^{commit}" for commit in needed)])
    git.run(
        "pack-objects",
        "-q",
        "--revs",
        "--thin",
        "--delta-base-offset",
        "--stdout",
        input=wanted,
        output=output,
    )


def find_unfetched_work(
    clone: Path,
    base: str,
    remote_tags: Mapping[str, str],
    bundled: str,
    list_remote: Callable[[], Mapping[str, str]],
) -> list[str]:
    """Name what a bundle would hold that is neither in the last one, whose fingerprint is given, nor pushed.

    `list_remote` gives the remote's refs as they are now. It is called only if they matter.
    """
    fetched = bundled.split()
    with _read_work(clone, base, remote_tags) as work:
        has_head, has_tree, has_staged, has_refs = (word in fetched for word in work.fingerprint)
    paths = {*(() if has_head and has_tree else work.changed), *(() if has_staged else work.only_staged)}
    commits = 0 if has_head else work.new_commits
    refs = {} if has_refs else work.refs
    remote = list_remote() if commits or any(name.startswith(TAGS) for name in refs) else {}
    found = [pluralize(commits, "commit")] if commits and work.head not in remote.values() else []
    return found + sorted(paths) + [encode_path(name) for name, id in refs.items() if remote.get(name) != id]
