"""Stores new tasks. A request that is repeated with its key gets the same ones."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import msgspec
from sqlalchemy import Connection

from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.api.tasks import NewBatch, NewTask
from turnkeeper.files import remove_tree
from turnkeeper.formatting import join_names
from turnkeeper.ids import new_id
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.idempotency import make_key
from turnkeeper.sessions.validation import invalid
from turnkeeper.store.database import Job
from turnkeeper.store.idempotency import IdempotencyKey
from turnkeeper.tasks.planning import plan_task
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import TaskStore
from turnkeeper.workspace.executor import in_thread


async def create(
    rt: Runtime, new: NewTask, *, key: str | None = None, owner: str | None = None
) -> TaskRecord:
    """Store a task. Once this returns, it will be driven to its end."""
    (task,) = await _create_all(rt, [new], [_make_key(owner, key, new)], owner)
    return task


async def create_for_trigger(
    rt: Runtime,
    new: NewTask,
    owner: str | None,
    trigger: str,
    also: Callable[[Connection, TaskRecord], None],
    *,
    key: str | None,
) -> TaskRecord:
    """Store a trigger's task. `also` runs in the same transaction, and raises to refuse.

    Of all the triggers of one owner, only one can make a task with a given `key`.
    """
    task, whole = await plan_task(rt, new, owner)
    task.trigger = trigger
    await _store(
        rt,
        [(task, whole)],
        [_make_trigger_key(owner, key) if key else None],
        lambda connection: also(connection, task),
    )
    return task


async def find_triggered(rt: Runtime, owner: str | None, key: str) -> TaskRecord | None:
    return await _find_earlier(rt, _make_trigger_key(owner, key))


def _make_trigger_key(owner: str | None, key: str) -> IdempotencyKey:
    # No token's name has a slash, so no caller's key can be taken for this one.
    return IdempotencyKey(f"trigger/{owner or ''}", key, "")


async def create_batch(
    rt: Runtime, batch: NewBatch, *, key: str | None = None, owner: str | None = None
) -> list[TaskRecord]:
    """Store all of a batch's tasks, or none."""
    names = Counter(new.name for new in batch.tasks if new.name)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise invalid(f"The batch has more than one task named {join_names(repeated)}.")
    name = batch.name or f"batch-{new_id('batch')[-8:]}"
    requests = [msgspec.structs.replace(new, batch=name, jobs=batch.jobs) for new in batch.tasks]
    # Each task has a key of its own, which holds only for a batch of this size.
    keys = [
        _make_key(owner, key and f"{key}/{number}", new, batch.name, batch.jobs, len(requests))
        for number, new in enumerate(batch.tasks)
    ]
    return await _create_all(rt, requests, keys, owner)


async def _create_all(
    rt: Runtime, requests: list[NewTask], keys: list[IdempotencyKey | None], owner: str | None
) -> list[TaskRecord]:
    async def find_earlier() -> list[TaskRecord]:
        return [earlier for once in keys if (earlier := await _find_earlier(rt, once))]

    if earlier := await find_earlier():
        return earlier
    planned = []
    for number, new in enumerate(requests, 1):
        with _naming_task(number, new) if len(requests) > 1 else nullcontext():
            planned.append(await plan_task(rt, new, owner))
    try:
        return await _store(rt, planned, keys)
    except TurnkeeperError as error:
        if error.code == "task_exists" and (earlier := await find_earlier()):
            return earlier
        raise


async def _store(
    rt: Runtime,
    planned: list[tuple[TaskRecord, NewTask]],
    keys: list[IdempotencyKey | None],
    also: Job[None] | None = None,
) -> list[TaskRecord]:
    for (task, whole), once in zip(planned, keys, strict=True):
        task.digest = once.digest if once else None
        await rt.secret_store.vault.put(task.id, task.request_key, msgspec.json.encode(whole))
    tasks = [task for task, _ in planned]
    try:
        await TaskStore(rt).add(tasks, [_to_column(once) if once else None for once in keys], also)
    except Exception as error:
        # After a fault of the store, the tasks may be there.
        if not isinstance(error, StoreError):
            for task in tasks:
                await discard_sealed(rt, task.id)
        raise
    return tasks


@contextmanager
def _naming_task(number: int, new: NewTask) -> Iterator[None]:
    try:
        yield
    except TurnkeeperError as error:
        place = f"Task {number} ({new.name})" if new.name else f"Task {number}"
        detail = f"{place}: {error.problem.detail}"
        raise TurnkeeperError.of(error.code, detail, hint=error.problem.hint) from error


def _make_key(owner: str | None, key: str | None, new: NewTask, *more: object) -> IdempotencyKey | None:
    return make_key(owner or "", key, (drop_shell(new), *more))


def drop_shell(new: NewTask) -> NewTask:
    """Return a request as it is compared with its repeat, which may come from another shell."""
    return msgspec.structs.replace(new, options={**new.options, "shell": None})


async def discard_sealed(rt: Runtime, task_id: str) -> None:
    await rt.secret_store.vault.clear(task_id)
    await in_thread(remove_tree, rt.settings.session_folder(task_id))


def _to_column(once: IdempotencyKey) -> str:
    return msgspec.json.encode([once.scope, once.key]).decode()


async def _find_earlier(rt: Runtime, once: IdempotencyKey | None) -> TaskRecord | None:
    earlier = await TaskStore(rt).find_by_key(_to_column(once)) if once else None
    if once and earlier and earlier.digest != once.digest:
        raise TurnkeeperError.of("idempotency_conflict", f"The key {once.key!r} came with another body.")
    return earlier
