"""Fetches the branch that a run starts from, since merged pull requests leave the user's own behind."""

from pathlib import Path

from turnkeeper.forges.base import Remote
from turnkeeper.forges.push import open_pusher
from turnkeeper.workspace.git import Repository
from turnkeeper.workspace.snapshot.status import resolve_commit


def fetch_branch(scratch: Path, folder: Path, remote: Remote, branch: str) -> str | None:
    """Bring a forge's branch into the user's repository, and return its ref there. It blocks.

    None unless both have that branch. The user's own refs stay where they are.
    """
    repository = Repository.find(folder)
    if repository is None:
        return None
    git = repository.git()
    ref = f"refs/remotes/turnkeeper/{branch}"
    known = resolve_commit(git, ref) or resolve_commit(git, f"refs/heads/{branch}")
    if known is None:
        return None
    with open_pusher(scratch, repository.common_dir, remote, known) as pusher:
        if not pusher.list_branches(branch):
            return None
        tip = pusher.fetch(branch, known)
        pusher.copy_to(git, tip, known)
        git.run("update-ref", ref, tip)
    return ref
