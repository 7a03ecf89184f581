"""Reads what a task's commits change."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from turnkeeper.runtime.context import Storage
from turnkeeper.tasks.record import CandidateRecord, TaskRecord
from turnkeeper.workspace.checkpoints.history import Patch
from turnkeeper.workspace.clones.unsaved import open_clone
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.snapshot.status import query_git


@asynccontextmanager
async def open_commits(rt: Storage, task: TaskRecord, candidate: CandidateRecord) -> AsyncIterator[Git]:
    """Open the user's repository, or the candidate's clone."""
    if task.git_dir:
        yield Git(Path(task.git_dir), Path(task.git_dir))
        return
    session = await rt.queries.session(candidate.session_id)
    async with rt.clones.opened(session):
        yield await in_thread(lambda: open_clone(Path(session.workspace)).git())


def read_patch(git: Git, base: str, commit: str) -> Patch:
    """Return what the commit changes. Until a rebase's conflicts are mended, it stands on an older base."""
    return Patch.between(git, query_git(git, "merge-base", base, commit) or base, commit)
