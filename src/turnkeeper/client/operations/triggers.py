"""The API's operations on triggers. A `trigger` is an id or a name."""

from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from turnkeeper.api.auth import Period
from turnkeeper.api.sessions import Page
from turnkeeper.api.tasks import Task
from turnkeeper.api.triggers import Resume, RunNow, Trigger, TriggerRun
from turnkeeper.client.calls import Call, new_key, operation, route
from turnkeeper.client.operations.tasks import TaskOperations


class TriggerFields(TypedDict, total=False):
    cron: str
    timezone: str
    label: str
    budget: int
    period: Period
    max_failures: int


class TriggerOperations(TaskOperations):
    @operation
    def create_trigger(
        self, name: str, task: Mapping[str, Any], *, key: str | None = None, **fields: Unpack[TriggerFields]
    ) -> Call[Trigger]:
        """Start a task on a schedule, or for each labelled issue. `task` has `create_task`'s arguments."""
        body = {"name": name, "task": self._complete_task(task), **fields}
        return Call("POST", route("triggers"), Trigger, body, key=key or new_key(), timeout=None)

    @operation
    def triggers(self) -> Call[Page[Trigger]]:
        """List the triggers."""
        return Call("GET", route("triggers"), Page[Trigger])

    @operation
    def trigger(self, trigger: str) -> Call[Trigger]:
        """Get a trigger."""
        return Call("GET", route("triggers", trigger), Trigger)

    @operation
    def trigger_runs(
        self, trigger: str, *, limit: int | None = None, cursor: str | None = None
    ) -> Call[Page[TriggerRun]]:
        """Return a trigger's runs, newest first."""
        return Call("GET", route("triggers", trigger, "runs", limit=limit, cursor=cursor), Page[TriggerRun])

    @operation
    def run_trigger(self, trigger: str, *, issue: int | None = None, key: str | None = None) -> Call[Task]:
        """Start a run now, and return its task. A label trigger needs an `issue`."""
        return Call(
            "POST",
            route("triggers", trigger, "run"),
            Task,
            RunNow(issue=issue),
            key=key or new_key(),
            timeout=None,
        )

    @operation
    def pause_trigger(self, trigger: str) -> Call[Trigger]:
        """Keep a trigger from starting runs."""
        return Call("POST", route("triggers", trigger, "pause"), Trigger, key=new_key())

    @operation
    def resume_trigger(self, trigger: str, *, budget: int | None = None) -> Call[Trigger]:
        """Go on, with the failures forgotten. A budget that is spent is renewed."""
        return Call(
            "POST", route("triggers", trigger, "resume"), Trigger, Resume(budget=budget), key=new_key()
        )

    @operation
    def remove_trigger(self, trigger: str) -> Call[None]:
        """Delete a trigger."""
        return Call("DELETE", route("triggers", trigger), type(None))
