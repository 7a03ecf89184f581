"""Webhooks: how one is asked for and listed, and the messages that it is sent."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta, Struct

from turnkeeper.api.events import FEED_PREFIXES, Event
from turnkeeper.api.patterns import matching
from turnkeeper.api.payloads import PAYLOAD_TYPES
from turnkeeper.api.sessions import Body
from turnkeeper.api.tasks import UNFINISHED, Task, TaskStatus


def name_task_event(status: TaskStatus) -> str:
    """Return the type of the message that says that a task has come to this status."""
    return f"task.{status}" if status in UNFINISHED else "task.ended"


PULL_REQUEST_EVENT = "task.pull_request"
EVENT_TYPES = (
    *(name for name in PAYLOAD_TYPES if name.startswith(FEED_PREFIXES)),
    *map(name_task_event, (*UNFINISHED, "passed")),
    PULL_REQUEST_EVENT,
)
EventPattern = Annotated[
    str, matching(r"^[a-z_.*]+\Z", "a type such as turn.ended, or turn.*", max_length=64)
]


def is_subscribed(patterns: Iterable[str], event_type: str) -> bool:
    return any(fnmatchcase(event_type, pattern) for pattern in patterns)


class NewWebhook(Body, frozen=True):
    url: Annotated[str, Meta(max_length=2048, description="Where to post: an http or https URL")]
    events: Annotated[
        tuple[EventPattern, ...], Meta(min_length=1, max_length=64, description="Types, which may have a `*`")
    ] = ("*",)


class Webhook(Struct, frozen=True, kw_only=True):
    id: str
    url: Annotated[str, Meta(description="Without its password")]
    events: list[str]
    status: Annotated[
        Literal["active", "failing", "disabled"], Meta(description="A receiver disables it by answering 410")
    ]
    pending: Annotated[int, Meta(description="Messages that wait to be delivered")]
    dropped: Annotated[int, Meta(description="Messages that were given up after `webhook_days`")]
    failures: Annotated[int, Meta(description="Attempts that have failed since the last that did not")]
    error: Annotated[str | None, Meta(description="Why the last attempt failed")]
    retry_at: str | None
    delivered_at: Annotated[str | None, Meta(description="When the receiver last took a message")]
    created_at: str


class CreatedWebhook(Webhook, frozen=True, kw_only=True):
    secret: Annotated[str, Meta(description="Verifies its messages. It is shown only this once")]


class SessionSummary(Struct, frozen=True):
    id: str
    name: str | None
    owner: str | None
    metadata: dict[str, str]


class SessionMessageData(Struct, frozen=True):
    session: SessionSummary
    event: Event


class TaskMessageData(Struct, frozen=True):
    task: Task
    metadata: Annotated[dict[str, str], Meta(description="That of the task's `options`")]


class _Message(Struct, frozen=True, kw_only=True):
    type: str
    timestamp: str
    truncated: Annotated[
        bool, Meta(description="After a 413: texts were cut at 1,000 characters, and lists at 10 items")
    ] = False
    version: Literal[1] = 1


class SessionMessage(_Message, frozen=True, kw_only=True):
    """The body of a request about a turn, an approval or a usage limit."""

    data: SessionMessageData


class TaskMessage(_Message, frozen=True, kw_only=True):
    """The body of a request about a task."""

    data: TaskMessageData
