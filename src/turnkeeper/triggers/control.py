"""What callers may ask of triggers."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from turnkeeper.api.auth import Caller
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.api.tasks import NewTask
from turnkeeper.api.triggers import NewTrigger, Resume
from turnkeeper.ids import new_id
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.idempotency import make_key
from turnkeeper.sessions.validation import invalid
from turnkeeper.tasks import creation
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import TaskStore
from turnkeeper.triggers.record import TriggerRecord, TriggerState
from turnkeeper.triggers.starting import SEALED_TASK, Overtaken, Starter
from turnkeeper.triggers.store import Cause, LockedTrigger, TriggerStore
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.snapshot.status import read_current_branch


async def create(rt: Runtime, new: NewTrigger, caller: Caller, *, key: str | None = None) -> TriggerState:
    """Store a trigger, having refused one whose task could not start now."""
    _check_request(new)
    once = make_key("", key, replace(new, task=creation.drop_shell(new.task)))
    now = time.time()
    record = TriggerRecord(
        id=new_id("trigger"),
        owner=caller.name,
        request=new,
        key=(once.key, once.digest) if once else None,
        due_at=now,
        renewed_at=now,
        resumed_at=now,
        created_at=now,
    )
    record.due_at = record.find_next_time(now)
    public = await creation.check(rt, replace(new.task, batch=new.name), caller.name)
    ref = new.task.ref or await _find_branch(new.task)
    record.request = replace(new, task=replace(public, ref=ref))
    store = TriggerStore(rt)
    await rt.secret_store.vault.put(record.id, SEALED_TASK, msgspec.json.encode(replace(new.task, ref=ref)))
    try:
        await store.add(record)
    except StoreError:
        raise
    except TurnkeeperError:
        await creation.discard_sealed(rt, record.id)
        with suppress(TurnkeeperError):
            earlier = await store.get(new.name, caller)
            if key and (earlier.record.owner, earlier.record.key) == (record.owner, record.key):
                return earlier
        raise
    return await store.get(record.id)


def _check_request(new: NewTrigger) -> None:
    if new.cron is None:
        raise invalid("A trigger needs a `cron`.")
    if new.task.name or new.task.batch:
        raise invalid("A trigger's tasks are named after it, so its `task` takes no `name` or `batch`.")


async def _find_branch(task: NewTask) -> str | None:
    """Return the branch that is checked out, so that runs do not follow the user to another."""
    if task.workspace is None:
        return None
    if branch := await in_thread(read_current_branch, Git(Path(task.workspace))):
        return branch
    raise invalid(f"No branch is checked out in {task.workspace}. Give the one to start from as `ref`.")


async def run_now(starter: Starter, state: TriggerState, *, key: str | None = None) -> TaskRecord:
    """Start a run, also of a paused trigger. The schedule stays as it is."""
    store = TriggerStore(starter.rt)
    record = state.record
    cause = Cause("manual", key and f"request/{key}")
    while True:
        earlier = await store.find_run(record.id, cause.key) if cause.key else None
        if earlier and earlier.task_id:
            return await TaskStore(starter.rt).get(earlier.task_id)
        _require_room(state)
        with suppress(Overtaken):
            new = await starter.read_task(record)
            return await starter.start(state, new, cause, lambda trigger: _require_room(trigger.read_state()))
        state = await store.get(record.id)


def _require_room(state: TriggerState) -> None:
    name = state.record.name
    if state.unfinished:
        detail = f"The trigger {name} has a task that has not ended: {state.unfinished[0].task_name}."
        raise TurnkeeperError.of("task_busy", detail)
    if state.free_tokens <= 0:
        raise TurnkeeperError.of(
            "token_budget_exceeded",
            f"The trigger {name} has no tokens left in its budget.",
            hint=f"Renew it with `turnkeeper trigger resume {name}`.",
        )


async def pause(rt: Runtime, record: TriggerRecord, caller: Caller) -> TriggerState:
    """Start no more runs. Tasks that have begun go on."""

    def edit(trigger: LockedTrigger) -> None:
        trigger.record.paused_because = f"{caller.name or 'A person'} paused it."

    return await TriggerStore(rt).change(record.id, edit)


async def resume(rt: Runtime, record: TriggerRecord, new: Resume) -> TriggerState:
    """Go on from the next due time, with the failures forgotten. A budget that is spent is renewed."""

    def edit(trigger: LockedTrigger) -> None:
        state = trigger.read_state()
        record = trigger.record
        now = time.time()
        if new.budget:
            record.request = replace(record.request, budget=new.budget)
        if new.budget or state.is_spent:
            record.renewed_at = now
        if state.paused_because:
            record.due_at = record.find_next_time(now)
            record.clear_fault()
        record.paused_because = None
        record.resumed_at = now

    return await TriggerStore(rt).change(record.id, edit)


async def remove(rt: Runtime, record: TriggerRecord) -> None:
    """Delete a trigger and its history. Its tasks stay."""
    await TriggerStore(rt).remove(record.id)
    await creation.discard_sealed(rt, record.id)
