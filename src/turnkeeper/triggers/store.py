"""The tables of triggers. A run is added under its trigger's row lock, so servers need no other agreement."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from turnkeeper.api.auth import SERVER, Caller
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.api.tasks import UNFINISHED
from turnkeeper.api.triggers import RunStatus, TriggerRun
from turnkeeper.ids import new_id
from turnkeeper.runtime.context import Storage
from turnkeeper.store.trigger_budgets import read_budget
from turnkeeper.store.trigger_tables import trigger_runs as runs
from turnkeeper.store.trigger_tables import triggers
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import find_owned
from turnkeeper.triggers.record import TriggerRecord, TriggerState

# The topic on which this process's scheduler hears of changes.
CHANGES = "triggers"
MAX_PER_TOKEN = 100

_decode = msgspec.json.Decoder(TriggerRecord).decode


@dataclass(frozen=True)
class Cause:
    """Why a run is due. No two runs of a trigger have the same `key`."""

    cause: Literal["schedule", "label", "manual"]
    key: str | None = None
    issue: int | None = None


class LabelledRun(NamedTuple):
    """A run whose issue was open and labelled at the last look."""

    id: str
    key: str
    issue: int
    task_id: str


class LockedTrigger:
    """A trigger under its row lock. Changes to `record` are saved with the transaction."""

    def __init__(self, connection: Connection, record: TriggerRecord) -> None:
        self._connection = connection
        self.record = record

    def read_state(self) -> TriggerState:
        return _read_state(self._connection, self.record)

    def has_run(self, cause: Cause) -> bool:
        return bool(cause.key and _select_runs(self._connection, self.record.id, runs.c.key == cause.key))

    def add_task(self, cause: Cause, task: TaskRecord) -> None:
        allowance = task.request.token_budget
        self._add(cause, status=task.status, task_id=task.id, task_name=task.name, allowance=allowance)

    def add_note(self, cause: Cause, status: RunStatus, reason: str) -> None:
        """Record a run that has no task, unless its key has one already."""
        if not self.has_run(cause):
            self._add(cause, status=status, reason=reason.encode(), failed=status == "error" or None)

    def _add(self, cause: Cause, **columns: Any) -> None:
        now = time.time()
        row = {"id": new_id("run"), "trigger_id": self.record.id, "created_at": now, "granted_at": now}
        row |= {"tokens": 0, "earlier_tokens": 0, "allowance": 0}
        row["has_label"] = cause.cause == "label" and "task_id" in columns
        self._connection.execute(insert(runs), {**row, **asdict(cause), **columns})


Edit = Callable[[LockedTrigger], None]


def edit_trigger(connection: Connection, trigger_id: str, edit: Edit) -> TriggerRecord:
    """Lock a trigger and change it, in the caller's transaction. `edit` raises to refuse."""
    stored = connection.scalar(select(triggers.c.record).where(triggers.c.id == trigger_id).with_for_update())
    if stored is None:
        raise _not_found(trigger_id)
    record = _decode(stored)
    edit(LockedTrigger(connection, record))
    connection.execute(update(triggers).where(triggers.c.id == trigger_id).values(_to_columns(record)))
    return record


class TriggerStore:
    def __init__(self, rt: Storage) -> None:
        self._database = rt.database
        self._queries = rt.queries
        self._changes = rt.journal.changes

    async def get(self, ref: str, caller: Caller = SERVER) -> TriggerState:
        """Find a trigger by id or name, among those that the caller sees."""
        row = await find_owned(self._queries, triggers, ref, caller)
        if row is None:
            raise _not_found(ref)
        return await self._database.read(lambda connection: _read_state(connection, _decode(row.record)))

    async def list_by_name(self, owner: str | None = None) -> list[TriggerState]:
        query = select(triggers.c.record).order_by(triggers.c.name, triggers.c.id)
        if owner:
            query = query.where(triggers.c.owner == owner)
        records = [_decode(row.record) for row in await self._queries.rows(query)]
        return await self._database.read(
            lambda connection: [_read_state(connection, each) for each in records]
        )

    async def read_due_times(self) -> dict[str, float]:
        return {
            row.id: row.due_at for row in await self._queries.rows(select(triggers.c.id, triggers.c.due_at))
        }

    async def list_runs(self, trigger_id: str, *, limit: int, before: str | None = None) -> list[TriggerRun]:
        """Return a trigger's runs, newest first."""
        older = [runs.c.id < before] if before else []
        return await self._find_runs(trigger_id, *older, limit=limit)

    async def find_run(self, trigger_id: str, cause: Cause) -> TriggerRun | None:
        found = await self._find_runs(trigger_id, runs.c.key == cause.key) if cause.key else []
        return found[0] if found else None

    async def list_task_ids(self, trigger_id: str, issue: int) -> list[str]:
        return [
            run.task_id for run in await self._find_runs(trigger_id, runs.c.issue == issue) if run.task_id
        ]

    async def list_labelled(self, trigger_id: str) -> list[LabelledRun]:
        query = select(*runs.c[LabelledRun._fields]).where(runs.c.trigger_id == trigger_id, runs.c.has_label)
        return [LabelledRun(*row) for row in await self._queries.rows(query)]

    async def clear_label(self, run_id: str) -> None:
        statement = update(runs).where(runs.c.id == run_id).values(has_label=False)
        await self._database.write(lambda connection: connection.execute(statement).close())

    async def add(self, record: TriggerRecord) -> None:
        count_owned = select(func.count()).where(triggers.c.owner == record.owner)

        def job(connection: Connection) -> None:
            if record.owner and connection.execute(count_owned).scalar_one() >= MAX_PER_TOKEN:
                detail = f"{record.owner!r} has {MAX_PER_TOKEN} triggers, which is the limit."
                raise TurnkeeperError.of("quota_exceeded", detail, hint="Remove one.")
            row = {"id": record.id, "name": record.name, "owner": record.owner, **_to_columns(record)}
            try:
                connection.execute(insert(triggers), row)
            except IntegrityError as error:
                detail = f"There is a trigger {record.name!r} already."
                raise TurnkeeperError.of("trigger_exists", detail) from error

        await self._database.write(job)
        self._changes.poke(CHANGES)

    async def change(self, trigger_id: str, edit: Edit) -> TriggerState:
        state = await self._database.write(
            lambda connection: _read_state(connection, edit_trigger(connection, trigger_id, edit))
        )
        self._changes.poke(CHANGES)
        return state

    async def remove(self, trigger_id: str) -> None:
        statement = delete(triggers).where(triggers.c.id == trigger_id)
        await self._database.write(lambda connection: connection.execute(statement).close())
        self._changes.poke(CHANGES)

    async def _find_runs(
        self, trigger_id: str, *conditions: ColumnElement[bool], limit: int | None = None
    ) -> list[TriggerRun]:
        rows = await self._database.read(
            lambda connection: _select_runs(connection, trigger_id, *conditions, limit=limit)
        )
        return list(map(_to_api_run, rows))


def _not_found(ref: str) -> TurnkeeperError:
    return TurnkeeperError.of("trigger_not_found", f"There is no trigger {ref!r}.")


def _to_columns(record: TriggerRecord) -> dict[str, Any]:
    return {"due_at": record.due_at, "record": msgspec.json.encode(record)}


def _select_runs(
    connection: Connection, trigger_id: str, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[Row[Any]]:
    query = select(runs).where(runs.c.trigger_id == trigger_id, *conditions)
    return list(connection.execute(query.order_by(runs.c.id.desc()).limit(limit)))


def _read_state(connection: Connection, record: TriggerRecord) -> TriggerState:
    judged = (runs.c.failed.is_not(None), runs.c.created_at >= record.resumed_at)
    verdicts = _select_runs(connection, record.id, *judged, limit=record.request.max_failures)
    unfinished = _select_runs(connection, record.id, runs.c.status.in_(UNFINISHED))
    return TriggerState(
        record,
        budget=read_budget(connection, record.id, record),
        failures=len(list(takewhile(lambda row: row.failed, verdicts))),
        unfinished=list(map(_to_api_run, unfinished)),
        last_run=next(map(_to_api_run, _select_runs(connection, record.id, limit=1)), None),
    )


def _to_api_run(row: Row[Any]) -> TriggerRun:
    return TriggerRun(
        id=row.id,
        time=format_timestamp(row.created_at),
        cause=row.cause,
        issue=row.issue,
        task_id=row.task_id,
        task_name=row.task_name,
        status=row.status,
        reason=row.reason.decode() if row.reason else None,
        tokens=row.tokens,
    )
