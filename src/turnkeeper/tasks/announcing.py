"""Tells the webhooks what has become of a task."""

import time

from sqlalchemy import Connection

from turnkeeper.api.events import format_timestamp
from turnkeeper.api.tasks import Task
from turnkeeper.api.webhooks import PULL_REQUEST_EVENT, TaskMessage, TaskMessageData, name_task_event
from turnkeeper.store.webhook_messages import queue_task_message
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.views import to_api_task


def announce(connection: Connection, before: TaskRecord | None, after: TaskRecord) -> None:
    """Queue the messages that a change calls for, in the transaction that stores it."""
    task = to_api_task(after)
    types = []
    if before and _describe_on_forge(to_api_task(before)) != _describe_on_forge(task):
        types.append(PULL_REQUEST_EVENT)
    if before is None or before.status != after.status:
        types.append(name_task_event(after.status))
    data = TaskMessageData(task, after.request.options.get("metadata") or {})
    for type in types:
        queue_task_message(
            connection, TaskMessage(type=type, timestamp=format_timestamp(time.time()), data=data)
        )


def _describe_on_forge(task: Task) -> object:
    """Leave out the count of rounds, which changes while nothing happens to the pull request."""
    pull = task.pull_request
    return pull and (pull.number, pull.state, pull.draft, pull.commit)
