"""The bodies and answers for triggers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from turnkeeper.api.auth import Period
from turnkeeper.api.options import Tokens
from turnkeeper.api.patterns import matching
from turnkeeper.api.sessions import Body
from turnkeeper.api.tasks import NewTask, TaskStatus

TriggerStatus = Literal["active", "paused"]
# `error`: its task could not be made. `skipped`: it was right to make none.
RunStatus = Literal[TaskStatus, "error", "skipped"]

# A name begins the names of its tasks.
TriggerName = Annotated[
    str,
    matching(
        r"^(?!task_|trigger_)\w[\w-]*\Z",
        "a name of letters, digits, `_` and `-`, which does not begin with `task_` or `trigger_`",
        max_length=40,
    ),
]
Line = Annotated[str, matching(r"^[^\x00-\x1f]+\Z", "one line of text", max_length=256)]
IssueNumber = Annotated[int, Meta(ge=1, lt=2**31)]


class NewTrigger(Body, frozen=True, kw_only=True):
    name: TriggerName
    task: Annotated[NewTask, Meta(description="What each run does")]
    cron: Annotated[Line, Meta(description="When it runs, as in a crontab")] | None = None
    timezone: Annotated[Line, Meta(description="Of `cron`, such as Europe/Paris; UTC")] | None = None
    label: (
        Annotated[Line, Meta(description="Instead of `cron`: a task for each issue that gets it")] | None
    ) = None
    budget: Annotated[Tokens, Meta(description="Tokens for all its runs")] = 500_000_000
    period: Annotated[Period, Meta(description="Renews `budget`, in UTC")] | None = None
    max_failures: Annotated[int, Meta(ge=1, le=100, description="So many in a row pause it")] = 3


class RunNow(Body, frozen=True):
    issue: (
        Annotated[IssueNumber, Meta(description="For a label trigger; it is taken as it is now")] | None
    ) = None


class Resume(Body, frozen=True):
    budget: Annotated[Tokens, Meta(description="A new budget, none of it used")] | None = None


class TriggerRun(Struct, frozen=True, kw_only=True):
    id: str
    time: str
    cause: Literal["schedule", "label", "manual"]
    issue: int | None
    task_id: Annotated[str | None, Meta(description="The task may have been removed since")]
    task_name: str | None
    status: RunStatus
    reason: str | None
    tokens: int


class Trigger(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    owner: str | None
    status: TriggerStatus
    reason: Annotated[str | None, Meta(description="Why it is paused, or what is in its way")]
    cron: str | None
    timezone: str | None
    label: str | None
    task: Annotated[NewTask, Meta(description="Redacted")]
    next_run_at: Annotated[str | None, Meta(description="Of an active schedule")]
    last_run: TriggerRun | None
    budget: int
    period: Period | None
    used_tokens: Annotated[int, Meta(description="Of `budget`")]
    failures: Annotated[int, Meta(description="In a row, up to now")]
    max_failures: int
    created_at: str
