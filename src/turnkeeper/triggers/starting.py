"""Starts a trigger's task. The task and its run are stored in one transaction, so neither is ever alone."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
from sqlalchemy import Connection

from turnkeeper.api.auth import Caller
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.api.tasks import NewTask
from turnkeeper.forges.base import Forge
from turnkeeper.forges.finding import open_forge, read_remote_url
from turnkeeper.runtime.context import Runtime
from turnkeeper.store import tokens
from turnkeeper.tasks import creation
from turnkeeper.tasks.pulls.access import require_may_push
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.triggers.record import TriggerRecord, TriggerState
from turnkeeper.triggers.store import Cause, Edit, LockedTrigger, edit_trigger
from turnkeeper.triggers.upstream import fetch_branch
from turnkeeper.workspace.executor import finish_in_thread, in_thread
from turnkeeper.workspace.git import Git

# The vault's key for a trigger's task.
SEALED_TASK = "task"

# Returns the task as this caller may have it, or refuses.
Authorize = Callable[[Caller, NewTask], NewTask]


class TriggerChanged(Exception):
    """The trigger has changed since it was read: by a person, or by another server's run."""


@dataclass(frozen=True)
class Starter:
    rt: Runtime
    authorize: Authorize

    async def read_task(self, record: TriggerRecord) -> NewTask:
        """Return the trigger's task, if its owner may still ask for it."""
        owner = await tokens.find_by_name(self.rt.database, record.owner)
        if owner is None:
            raise TurnkeeperError.of("forbidden", f"The token {record.owner!r} has been revoked.")
        sealed = await self.rt.secret_store.vault.get(record.id, SEALED_TASK)
        if sealed is None:
            detail = f"The vault has lost the task of the trigger {record.name}."
            raise TurnkeeperError.of("trigger_not_found", detail, hint="Remove it, and add it again.")
        return self.authorize(owner, msgspec.json.decode(sealed, type=NewTask))

    async def open_forge(self, record: TriggerRecord, new: NewTask) -> Forge:
        """Return the forge of the task's repository, if the trigger's owner may use the server's token."""
        url = new.repository or await in_thread(read_remote_url, Git(Path(new.workspace or "")), new.ref)
        await require_may_push(self.rt, record.owner, new.repository, url)
        return await open_forge(self.rt.settings, url)

    async def start(self, state: TriggerState, new: NewTask, cause: Cause, guard: Edit) -> TaskRecord:
        """Make the task, with no more tokens than the budget has free. Raises `TriggerChanged`.

        `guard` runs in the same transaction, and raises to refuse.
        """
        record = state.record
        if new.pull_request and new.workspace and new.ref:
            remote = (await self.open_forge(record, new)).remote
            scratch = self.rt.settings.session_folder(record.id)
            fetched = await finish_in_thread(fetch_branch, scratch, Path(new.workspace), remote, new.ref)
            new = msgspec.structs.replace(new, ref=fetched or new.ref)
        allowance = min(new.token_budget, state.budget.free)
        new = msgspec.structs.replace(
            new, name=_name_task(record, cause), batch=record.name, token_budget=allowance
        )

        def add_run(connection: Connection, task: TaskRecord) -> None:
            def edit(trigger: LockedTrigger) -> None:
                if trigger.has_run(cause) or trigger.read_state().budget.free < allowance:
                    raise TriggerChanged
                guard(trigger)
                trigger.add_task(cause, task)

            edit_trigger(connection, record.id, edit)

        key = cause.key if cause.cause == "label" else None
        try:
            return await creation.create_for_trigger(
                self.rt, new, record.owner, record.name, add_run, key=key
            )
        except TurnkeeperError as error:
            if (
                error.code == "task_exists"
                and key
                and await creation.find_triggered(self.rt, record.owner, key)
            ):
                raise TriggerChanged from error
            raise

    def describe(self, error: TurnkeeperError) -> str:
        problem = error.problem
        return self.rt.secret_store.redactor(Options()).text(f"{problem.detail} ({problem.code})")


def _name_task(record: TriggerRecord, cause: Cause) -> str:
    subject = cause.issue or datetime.now(ZoneInfo(record.timezone)).strftime("%Y%m%d-%H%M")
    # A branch can outlive its task, here or on a forge, so a name is never used twice.
    return f"{record.name}-{subject}-{secrets.token_hex(2)}"
