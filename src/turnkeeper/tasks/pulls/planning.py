"""Finds where a task's pull request is to go, having refused what is plain to be wrong."""

from pathlib import Path

from turnkeeper.api.pull_requests import NewPullRequest
from turnkeeper.forges.finding import locate, read_remote_url, read_token
from turnkeeper.runtime.context import Storage
from turnkeeper.tasks.pulls.record import PullRecord
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Git


async def plan_pull(rt: Storage, task: TaskRecord, request: NewPullRequest) -> PullRecord:
    """Return the first record of a task's pull request. It asks the forge nothing."""
    if task.git_dir:
        git = Git(Path(task.git_dir), Path(task.git_dir))
        url = await in_thread(read_remote_url, git, task.start_branch)
    else:
        url = task.request.repository or ""
    location = locate(rt.settings, url)
    # In a cluster it is the workers that have the token.
    if not rt.settings.temporal:
        await in_thread(read_token, location.forge)
    return PullRecord(request=request, repository=location.url)
