"""The table of tasks. One driver at a time holds a task, and only its writes are taken.

A claim raises the task's epoch, and so does a caller's change. A write that names an older one is refused.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, Table, delete, func, insert, or_, select, update
from sqlalchemy.exc import IntegrityError

from turnkeeper.api.auth import SERVER, Caller
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.tasks import UNFINISHED, TaskStatus
from turnkeeper.runtime.context import Storage
from turnkeeper.store.database import Job
from turnkeeper.store.queries import Queries
from turnkeeper.store.tables import tasks
from turnkeeper.store.trigger_budgets import grant_tokens
from turnkeeper.store.trigger_tables import trigger_runs
from turnkeeper.store.webhook_messages import HAS_WEBHOOKS
from turnkeeper.tasks.announcing import announce
from turnkeeper.tasks.record import TaskRecord

# The topic on which this process's driver hears of callers' changes. Each task's id is a topic too.
REQUESTS = "tasks"
# In a cluster nothing announces what other machines do to a task.
POLL_SECONDS = 0.5

_decode = msgspec.json.Decoder(TaskRecord).decode
_UNFINISHED = select(*tasks.c["id", "owner", "batch", "jobs", "status", "epoch", "holder", "lease_until"])
_UNFINISHED = _UNFINISHED.where(tasks.c.status.in_(UNFINISHED)).order_by(tasks.c.id)
# Unlike `IS NOT NULL`, this makes SQLite use the index.
_IS_WATCHED = tasks.c.watched_on > ""


class Superseded(Exception):
    """A caller has changed the task, or another driver has it."""


def _not_found(ref: str) -> TurnkeeperError:
    return TurnkeeperError.of("task_not_found", f"There is no task {ref!r}.")


def _to_columns(task: TaskRecord) -> dict[str, Any]:
    return {
        "status": task.status,
        "needs_review": int(task.needs_review),
        "watched_on": task.pull.watched_on if task.pull else None,
        "record": msgspec.json.encode(task),
    }


def _is_poll_due(interval: float) -> ColumnElement[bool]:
    # A time in the future is from before the clock was set back.
    return ~tasks.c.polled_at.between(time.time() - interval, time.time() + interval)


def _match(**columns: str | int | None) -> list[ColumnElement[bool]]:
    return [tasks.c[name] == value for name, value in columns.items() if value]


async def find_owned(queries: Queries, table: Table, ref: str, caller: Caller) -> Row[Any] | None:
    """Find a row by id or name, among those that the caller sees. Its own name outranks another's."""
    query = select(table.c.owner, table.c.record).where(or_(table.c.id == ref, table.c.name == ref))
    rows = [] if "\0" in ref else await queries.rows(query)
    rows = [row for row in rows if row.owner == caller.name] or (rows if caller.admin else [])
    if len(rows) > 1:
        raise TurnkeeperError.of(
            "invalid_request", f"Several owners have {table.name} named {ref!r}. Give an id."
        )
    return rows[0] if rows else None


class TaskStore:
    def __init__(self, rt: Storage) -> None:
        self._database = rt.database
        self._queries = rt.queries
        self._rows = rt.queries.rows
        self._changes = rt.journal.changes

    async def get(self, ref: str, caller: Caller = SERVER) -> TaskRecord:
        """Find a task by id or name, among those that the caller sees."""
        row = await find_owned(self._queries, tasks, ref, caller)
        if row is None:
            raise _not_found(ref)
        return _decode(row.record)

    async def find_by_key(self, key: str) -> TaskRecord | None:
        rows = await self._rows(select(tasks.c.record).where(tasks.c.key == key))
        return _decode(rows[0].record) if rows else None

    async def is_active(self, task_id: str) -> bool:
        """Tell whether a task has yet to end, or has a pull request that may send it back to work."""
        may_go_on = tasks.c.status.in_(UNFINISHED) | _IS_WATCHED
        return bool(await self._rows(select(tasks.c.id).where(tasks.c.id == task_id, may_go_on)))

    async def list_watched(self, interval: float) -> list[tuple[str, str, bool]]:
        """List each task whose forge is polled, with that forge's host and whether a poll is due."""
        rows = await self._rows(
            select(tasks.c.id, tasks.c.watched_on, _is_poll_due(interval)).where(_IS_WATCHED)
        )
        return [(id, host, bool(is_due)) for id, host, is_due in rows]

    async def claim_poll(self, task_id: str, interval: float) -> TaskRecord | None:
        """Return a task to the one caller that is to poll for it in this interval."""
        due = update(tasks).where(tasks.c.id == task_id, _IS_WATCHED, _is_poll_due(interval))
        claim = due.values(polled_at=time.time()).returning(tasks.c.record)
        record = await self._database.write(lambda connection: connection.scalar(claim))
        return _decode(record) if record else None

    async def list_newest(
        self,
        *,
        limit: int,
        before: str | None = None,
        owner: str | None = None,
        batch: str | None = None,
        status: TaskStatus | None = None,
        needs_review: bool = False,
        skip: int = 0,
    ) -> list[TaskRecord]:
        filters = _match(owner=owner, batch=batch, status=status, needs_review=int(needs_review))
        query = select(tasks.c.record).where(*filters).offset(skip)
        if before:
            query = query.where(tasks.c.id < before)
        return [
            _decode(row.record) for row in await self._rows(query.order_by(tasks.c.id.desc()).limit(limit))
        ]

    async def count_by_status(self, owner: str | None, batch: str | None = None) -> dict[str, int]:
        query = select(tasks.c.status, func.count()).where(*_match(owner=owner, batch=batch))
        return {row[0]: row[1] for row in await self._rows(query.group_by(tasks.c.status))}

    async def add(
        self, new: Sequence[TaskRecord], keys: Sequence[str | None], also: Job[None] | None = None
    ) -> None:
        """Store all of the tasks, or none. Raises `task_exists` if a name or a key is taken."""

        def job(connection: Connection) -> None:
            for task, key in zip(new, keys, strict=True):
                row = {"id": task.id, "name": task.name, "owner": task.owner, "key": key, **_to_columns(task)}
                row |= {"batch": task.request.batch, "jobs": task.request.jobs, "epoch": 0, "lease_until": 0}
                try:
                    connection.execute(insert(tasks), row)
                except IntegrityError as error:
                    detail = f"There is a task {task.name!r} already."
                    raise TurnkeeperError.of("task_exists", detail) from error
            if also:
                also(connection)
            if connection.scalar(select(HAS_WEBHOOKS)):
                for task in new:
                    announce(connection, None, task)

        await self._database.write(job)
        self._changes.poke(REQUESTS)

    async def change(self, task_id: str, edit: Callable[[TaskRecord], None]) -> TaskRecord:
        """Make a caller's change, after which the driver starts afresh. `edit` raises to refuse."""
        return await self._change(task_id, lambda _, task: edit(task))

    async def reopen(
        self, task_id: str, edit: Callable[[TaskRecord], None], *, within_budget: bool
    ) -> TaskRecord:
        """Make a change that sends a task back to work, with tokens from its trigger if it has one."""

        def edit_and_grant(connection: Connection, task: TaskRecord) -> None:
            edit(task)
            if task.trigger:
                wanted = task.request.token_budget
                task.granted_tokens = grant_tokens(connection, task.id, wanted, within_budget=within_budget)

        return await self._change(task_id, edit_and_grant)

    async def _change(self, task_id: str, edit: Callable[[Connection, TaskRecord], None]) -> TaskRecord:
        def job(connection: Connection) -> TaskRecord:
            task = _lock(connection, task_id)
            edit(connection, task)
            _stage_update(task, epoch=tasks.c.epoch + 1)(connection)
            return task

        changed = await self._database.write(job)
        self._changes.poke(REQUESTS)
        self._changes.poke(task_id)
        return changed

    async def remove(self, task_id: str, guard: Callable[[TaskRecord], None]) -> None:
        """Delete a task. `guard` runs under its lock, and raises to refuse."""

        def job(connection: Connection) -> None:
            guard(_lock(connection, task_id))
            connection.execute(delete(tasks).where(tasks.c.id == task_id))

        await self._database.write(job)
        self._changes.poke(task_id)

    async def save(self, task: TaskRecord, epoch: int) -> None:
        """Store a driver's progress. Raises `Superseded`."""
        if not await self._database.write(_stage_update(task, tasks.c.epoch == epoch)):
            raise Superseded(task.id)
        self._changes.poke(task.id)

    async def read_epochs(self, task_ids: Collection[str]) -> dict[str, int]:
        rows = await self._rows(select(tasks.c.id, tasks.c.epoch).where(tasks.c.id.in_(task_ids)))
        return {row.id: row.epoch for row in rows}

    async def claim(
        self, holder: str, driven: Collection[str], lease: float, limit: int
    ) -> list[tuple[TaskRecord, int]]:
        """Take tasks that may run and that nobody drives. Returns each with its epoch."""

        def job(connection: Connection) -> list[tuple[TaskRecord, int]]:
            # With all of them locked, two drivers cannot both take a batch's last place.
            rows = connection.execute(_UNFINISHED.with_for_update()).all()
            return [take(connection, row) for row in _choose_due(rows, holder, driven)[:limit]]

        def take(connection: Connection, row: Row[Any]) -> tuple[TaskRecord, int]:
            task = _lock(connection, row.id)
            task.queued = False
            task.started_at = task.started_at or time.time()
            held = {"epoch": row.epoch + 1, "holder": holder, "lease_until": time.time() + lease}
            _stage_update(task, **held)(connection)
            return task, row.epoch + 1

        is_any_due = _choose_due(await self._rows(_UNFINISHED), holder, driven)
        return await self._database.write(job) if is_any_due else []

    async def renew(self, holder: str, task_ids: Collection[str], lease: float) -> None:
        def job(connection: Connection) -> None:
            # In the order in which a claim locks them.
            for task_id in sorted(task_ids):
                ours = update(tasks).where(tasks.c.id == task_id, tasks.c.holder == holder)
                connection.execute(ours.values(lease_until=time.time() + lease))

        await self._database.write(job)


def _lock(connection: Connection, task_id: str) -> TaskRecord:
    record = connection.scalar(select(tasks.c.record).where(tasks.c.id == task_id).with_for_update())
    if record is None:
        raise _not_found(task_id)
    return _decode(record)


def _stage_update(task: TaskRecord, *conditions: ColumnElement[bool], **columns: Any) -> Job[bool]:
    """Return a job that stores the task as it is now, and tells whether the conditions held."""
    columns |= _to_columns(task)
    statement = update(tasks).where(tasks.c.id == task.id, *conditions).values(columns)
    if_announced = select(tasks.c.record).where(tasks.c.id == task.id, HAS_WEBHOOKS, *conditions)
    progress = _describe_run(task) if task.trigger else None

    def job(connection: Connection) -> bool:
        before = connection.scalar(if_announced.with_for_update(of=tasks))
        is_stored = bool(connection.execute(statement).rowcount)
        if is_stored and progress:
            connection.execute(update(trigger_runs).where(trigger_runs.c.task_id == task.id).values(progress))
        if before:
            announce(connection, _decode(before), _decode(columns["record"]))
        return is_stored

    return job


def _describe_run(task: TaskRecord) -> dict[str, Any]:
    """Return what a trigger keeps of its task. A retry leaves the last verdict until it has its own."""
    tokens = sum(attempt.usage.total_tokens for each in task.candidates for attempt in each.attempts)
    verdict = {} if task.status in (*UNFINISHED, "cancelled") else {"failed": task.has_failed}
    unsent = task.pull.error if task.pull and task.phase == "ended" else None
    reason = unsent.detail if unsent else task.reason
    return {"status": task.status, "reason": (reason or "").encode(), "tokens": tokens, **verdict}


def _choose_due(rows: Sequence[Row[Any]], holder: str, driven: Collection[str]) -> list[Row[Any]]:
    """Choose the tasks that have lost their driver, and the queued ones that their batch has room for."""
    running = Counter((row.owner, row.batch) for row in rows if row.status != "queued")
    due = []
    for row in rows:
        if row.id in driven:
            continue
        if row.status != "queued":
            if row.holder == holder or row.lease_until < time.time():
                due.append(row)
        elif row.jobs is None or running[row.owner, row.batch] < row.jobs:
            running[row.owner, row.batch] += 1
            due.append(row)
    return due
