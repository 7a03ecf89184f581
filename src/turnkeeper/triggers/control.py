"""What callers may ask of triggers."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from turnkeeper.api.auth import Caller
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.api.pull_requests import NewPullRequest
from turnkeeper.api.tasks import NewTask
from turnkeeper.api.triggers import NewTrigger, Resume, RunNow
from turnkeeper.ids import new_id
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.idempotency import make_key
from turnkeeper.sessions.validation import invalid
from turnkeeper.store.trigger_budgets import refuse_for_budget
from turnkeeper.tasks import creation
from turnkeeper.tasks.planning import check_task
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import TaskStore
from turnkeeper.triggers.issues import describe_issue
from turnkeeper.triggers.labels import explain_taken
from turnkeeper.triggers.record import TriggerRecord, TriggerState
from turnkeeper.triggers.starting import SEALED_TASK, Starter, TriggerChanged
from turnkeeper.triggers.store import Cause, LockedTrigger, TriggerStore
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Git
from turnkeeper.workspace.snapshot.status import read_current_branch

# How many tasks of a label trigger run at a time, unless its task has `jobs`.
LABEL_JOBS = 4


async def create(
    starter: Starter, new: NewTrigger, caller: Caller, *, key: str | None = None
) -> TriggerState:
    """Store a trigger, having refused one whose task could not start now."""
    rt = starter.rt
    _check_request(new)
    if new.label:
        task = replace(new.task, pull_request=new.task.pull_request or True, jobs=new.task.jobs or LABEL_JOBS)
        new = replace(new, task=task)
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
    public, whole = await check_task(rt, replace(new.task, batch=new.name), caller.name)
    ref = new.task.ref or await _find_branch(new.task)
    record.request = replace(new, task=replace(public, ref=ref))
    if new.label:
        await (await starter.open_forge(record, record.request.task)).read_default_branch()
    store = TriggerStore(rt)
    await rt.secret_store.vault.put(record.id, SEALED_TASK, msgspec.json.encode(replace(whole, ref=ref)))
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
    task = new.task
    if (new.cron is None) == (new.label is None):
        raise invalid("A trigger needs either a `cron` or a `label`.")
    if new.timezone and not new.cron:
        raise invalid("`timezone` is that of a `cron`, so it needs one.")
    if task.name or task.batch:
        raise invalid("A trigger's tasks are named after it, so its `task` takes no `name` or `batch`.")
    if isinstance(task.pull_request, NewPullRequest) and task.pull_request.closes:
        raise invalid(
            "A trigger opens many pull requests, so its `task` cannot say which issue one `closes`."
        )
    if new.label and not isinstance(task.input, str):
        raise invalid("The `input` of a label trigger is plain text, which the issue is added to.")


async def _find_branch(task: NewTask) -> str | None:
    """Return the branch that is checked out, so that runs do not follow the user to another."""
    if task.workspace is None:
        return None
    if branch := await in_thread(read_current_branch, Git(Path(task.workspace))):
        return branch
    raise invalid(f"No branch is checked out in {task.workspace}. Give the one to start from as `ref`.")


async def run_now(
    starter: Starter, state: TriggerState, asked: RunNow, *, key: str | None = None
) -> TaskRecord:
    """Start a run, also of a paused trigger. A schedule stays as it is."""
    store = TriggerStore(starter.rt)
    record = state.record
    if record.request.cron and asked.issue:
        raise invalid(f"The trigger {record.name} is a schedule, so it takes no `issue`.")
    if record.request.label and not asked.issue:
        raise invalid(f"The trigger {record.name} works on issues. Name one with `--issue NUMBER`.")
    cause = Cause("manual", key and f"request/{key}", asked.issue)
    while True:
        if (earlier := await store.find_run(record.id, cause)) and earlier.task_id:
            return await TaskStore(starter.rt).get(earlier.task_id)
        _require_room(state, asked.issue)
        new = await starter.read_task(record)
        if asked.issue:
            new = await _take_issue(starter, record, new, asked.issue)
        with suppress(TriggerChanged):
            return await starter.start(
                state, new, cause, lambda trigger: _require_room(trigger.read_state(), asked.issue)
            )
        state = await store.get(record.id)


async def _take_issue(starter: Starter, record: TriggerRecord, new: NewTask, number: int) -> NewTask:
    """Return the task for an issue as it is now. The caller vouches for it, as a label would."""
    forge = await starter.open_forge(record, new)
    issue = await forge.read_issue(number)
    if issue.is_pull or not issue.is_open:
        raise invalid(f"{issue.url} is not an open issue.")
    if reason := await explain_taken(starter, record, number):
        raise invalid(f"{issue.url} needs no further task. {reason}")
    return await describe_issue(forge, issue, new)


def _require_room(state: TriggerState, issue: int | None) -> None:
    name = state.record.name
    if last := next((run for run in state.unfinished if run.issue == issue), None):
        raise TurnkeeperError.of(
            "task_busy", f"The trigger {name} has a task that has not ended: {last.task_name}."
        )
    if state.budget.free <= 0:
        raise refuse_for_budget(name)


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
        if new.budget or state.budget.is_spent:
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
