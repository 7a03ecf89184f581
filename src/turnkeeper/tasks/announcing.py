"""Tells the webhooks what has become of a task."""

import time

from sqlalchemy import Connection

from turnkeeper.api.events import format_timestamp
from turnkeeper.api.webhooks import PULL_REQUEST_EVENT, TaskMessage, TaskNews, name_task_event
from turnkeeper.store.webhook_messages import queue_task_message
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.views import to_api_task


def announce(connection: Connection, before: TaskRecord | None, after: TaskRecord) -> None:
    """Queue the messages that a change calls for, in the transaction that stores it."""
    task = to_api_task(after)
    types = []
    if before and to_api_task(before).pull_request != task.pull_request:
        types.append(PULL_REQUEST_EVENT)
    if before is None or before.status != after.status:
        types.append(name_task_event(after.status))
    news = TaskNews(task, after.request.options.get("metadata") or {})
    for type in types:
        queue_task_message(
            connection, TaskMessage(type=type, timestamp=format_timestamp(time.time()), data=news)
        )
