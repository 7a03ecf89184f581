"""The API's operations on tasks. A `task` is an id or a name."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from turnkeeper.api.options import OptionChanges
from turnkeeper.api.projects import ProjectTrust, Trust
from turnkeeper.api.pull_requests import Publish
from turnkeeper.api.sessions import Input, Page
from turnkeeper.api.tasks import Choice, Land, Landing, Retry, Task, TaskStatus
from turnkeeper.client.calls import TIMEOUT, Call, Headers, new_key, operation, route
from turnkeeper.client.operations.sessions import SessionOperations

# How long each request of `wait_for_task` waits.
_WAIT_SECONDS = 600


class PullRequestFields(TypedDict, total=False):
    base: str
    title: str
    draft: bool
    closes: int
    rounds: int


class TaskFields(TypedDict, total=False):
    repository: str
    ref: str
    name: str
    check: str
    attempts: int
    best_of: int
    agents: Sequence[str]
    protect: Sequence[str]
    copy: Sequence[str]
    setup: str
    check_timeout: float
    timeout: float
    token_budget: int
    author: str
    batch: str
    jobs: int
    pull_request: bool | PullRequestFields


class _UntilEnded(Call[Task]):
    def result(self, status: int, headers: Headers, body: bytes) -> Task | Call[Task]:
        task = super().result(status, headers, body)
        return task if isinstance(task, Task) and task.ended else self


class TaskOperations(SessionOperations):
    @operation
    def create_task(
        self,
        input: Input,
        workspace: str | os.PathLike[str] | None = None,
        *,
        options: OptionChanges | None = None,
        key: str | None = None,
        **fields: Unpack[TaskFields],
    ) -> Call[Task]:
        """Queue a task in a folder of the server's, or else in a clone of a `repository`."""
        body = self._complete_task({"input": input, "workspace": workspace, "options": options, **fields})
        # The server fetches a repository, to read its defaults.
        timeout = None if "repository" in fields else TIMEOUT
        return Call("POST", route("tasks"), Task, body, key=key or new_key(), timeout=timeout)

    @operation
    def create_batch(
        self,
        tasks: Sequence[Mapping[str, Any]],
        *,
        name: str | None = None,
        jobs: int = 4,
        key: str | None = None,
    ) -> Call[Page[Task]]:
        """Queue all of these tasks or none, to run `jobs` at a time. Each has `create_task`'s arguments."""
        body = {"tasks": list(map(self._complete_task, tasks)), "name": name, "jobs": jobs}
        return Call("POST", route("batches"), Page[Task], body, key=key or new_key(), timeout=None)

    def _complete_task(self, task: Mapping[str, Any]) -> dict[str, Any]:
        folder = None if task.get("workspace") is None else os.path.abspath(task["workspace"])
        return {**task, "workspace": folder, "options": self._with_shell(task.get("options") or {})}

    @operation
    def task(self, task: str, *, wait: float | None = None) -> Call[Task]:
        """Return a task, after waiting up to `wait` seconds for it to end."""
        return Call("GET", route("tasks", task, wait=wait), Task, timeout=TIMEOUT + (wait or 0))

    @operation
    def wait_for_task(self, task: str) -> Call[Task]:
        """Return a task once it has ended."""
        target = route("tasks", task, wait=_WAIT_SECONDS)
        return _UntilEnded("GET", target, Task, timeout=TIMEOUT + _WAIT_SECONDS)

    @operation
    def tasks(
        self,
        *,
        status: TaskStatus | None = None,
        batch: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Call[Page[Task]]:
        """List tasks."""
        return Call("GET", route("tasks", status=status, batch=batch, limit=limit, cursor=cursor), Page[Task])

    @operation
    def cancel_task(self, task: str) -> Call[Task]:
        """Stop a task."""
        return Call("POST", route("tasks", task, "cancel"), Task, key=new_key())

    @operation
    def dismiss_task(self, task: str) -> Call[Task]:
        """Take an ended task out of the inbox, until it has a new result."""
        return Call("POST", route("tasks", task, "dismiss"), Task)

    @operation
    def retry_task(
        self,
        task: str,
        input: str | None = None,
        *,
        attempts: int | None = None,
        check: str | None = None,
        key: str | None = None,
    ) -> Call[Task]:
        """Send an ended task back to its agent, in the same thread."""
        body = Retry(input=input, attempts=attempts, check=check)
        return Call("POST", route("tasks", task, "retry"), Task, body, key=key or new_key())

    @operation
    def choose_candidate(self, task: str, candidate: int) -> Call[Task]:
        """Deliver another candidate's work."""
        return Call("POST", route("tasks", task, "choose"), Task, Choice(candidate=candidate))

    @operation
    def land_task(self, task: str, *, force: bool = False, commit: str | None = None) -> Call[Landing]:
        """Move a task onto the current branch of its checkout, check it again, and fast-forward."""
        body = Land(force=force, commit=commit)
        return Call("POST", route("tasks", task, "land"), Landing, body, key=new_key(), timeout=None)

    @operation
    def open_pull_request(
        self,
        task: str,
        *,
        allow_ci: bool = False,
        commit: str | None = None,
        **fields: Unpack[PullRequestFields],
    ) -> Call[Task]:
        """Push an ended task's branch, and open its pull request unless it has one."""
        body = Publish(allow_ci=allow_ci, commit=commit, **fields)
        return Call("POST", route("tasks", task, "pull-request"), Task, body, key=new_key(), timeout=None)

    @operation
    def remove_task(self, task: str, *, force: bool = False, purge: bool = False) -> Call[None]:
        """Delete a task and its sessions."""
        target = route("tasks", task, force=force or None, purge=purge or None)
        return Call("DELETE", target, type(None), timeout=None)

    @operation
    def trust_project(
        self, workspace: str | os.PathLike[str], *, ref: str | None = None, trusted: bool = True
    ) -> Call[ProjectTrust]:
        """Let all of a repository's committed `turnkeeper.toml` apply, until it changes."""
        body = Trust(workspace=os.path.abspath(workspace), ref=ref, trusted=trusted)
        return Call("POST", route("trust"), ProjectTrust, body, key=new_key())
