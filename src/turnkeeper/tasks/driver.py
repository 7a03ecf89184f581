"""Drives unfinished tasks: all of them on one machine, and a worker's share of them in a cluster."""

import asyncio
import logging
import math
import time
from typing import NamedTuple

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.runtime.context import Runtime
from turnkeeper.tasks.pulls.watcher import PullWatcher
from turnkeeper.tasks.run import Baseline, TaskRun
from turnkeeper.tasks.steps import drive
from turnkeeper.tasks.store import POLL_SECONDS, REQUESTS, Superseded, TaskStore
from turnkeeper.workspace import fast_forward
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.trash.rewriting import ChangedMeanwhile

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


class _Driven(NamedTuple):
    run: TaskRun
    driving: asyncio.Task[None]


class TaskDriver:
    def __init__(self, rt: Runtime, worker: str | None = None) -> None:
        self._rt = rt
        self._store = TaskStore(rt)
        self._worker = worker
        self._holder = worker or "server"
        self._lease = rt.settings.failover_after
        self._driven: dict[str, _Driven] = {}
        self._baselines: dict[str, Baseline] = {}
        self._renewed_at = -math.inf
        self._watcher = PullWatcher(rt)
        self._watching: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def busy(self) -> bool:
        return bool(self._driven) or self._watcher.busy

    async def run(self) -> None:
        try:
            await in_thread(fast_forward.recover, self._rt.settings.home)
        except (TurnkeeperError, OSError, ChangedMeanwhile) as error:
            log.warning("a landing that was cut short is left to the next `task land`: %s", error)
        with self._rt.journal.changes.watch(REQUESTS) as watch:
            async with asyncio.TaskGroup() as group:
                self._watching = None if self._closed else group.create_task(self._watcher.run())
                while not self._closed:
                    watch.take()
                    try:
                        await self._tend_driven()
                        await self._claim_more(group)
                    except TurnkeeperError as error:
                        log.warning("tasks cannot be driven for now: %s", error)
                    await watch.wait(POLL_SECONDS if self._worker else self._rt.settings.heartbeat)

    def close(self) -> None:
        """Leave the tasks to the next driver. Call it first on leaving, or a killed check would count."""
        self._closed = True
        if self._watching:
            self._watching.cancel()
        for driven in self._driven.values():
            driven.driving.cancel()

    async def _tend_driven(self) -> None:
        if not self._driven:
            return
        epochs = await self._store.read_epochs(list(self._driven))
        for task_id, (run, driving) in self._driven.items():
            if epochs.get(task_id) != run.epoch and not driving.cancelling():
                driving.cancel()
        if not self._worker:
            return
        for run, _ in self._driven.values():
            for candidate in run.task.candidates:
                self._rt.journal.changes.poke(candidate.session_id)
        if time.monotonic() - self._renewed_at > self._lease / 4:
            await self._store.renew(self._holder, list(self._driven), self._lease)
            self._renewed_at = time.monotonic()

    async def _claim_more(self, group: asyncio.TaskGroup) -> None:
        # A worker takes two in a round, which leaves some for the others.
        limit = 2 if self._worker else 1000
        for task, epoch in await self._store.claim(self._holder, set(self._driven), self._lease, limit):
            if self._closed:
                return
            run = TaskRun(self._rt, task, epoch, task.request, self._baselines)
            driving = group.create_task(self._drive(run), name=task.id)
            driving.add_done_callback(self._forget)
            self._driven[task.id] = _Driven(run, driving)
        if not self._driven:
            self._baselines.clear()

    async def _drive(self, run: TaskRun) -> None:
        """Drive a task to its end. After a fault it is claimed again, and goes on from what was saved."""
        try:
            await drive(run)
        except* Superseded:
            pass
        except* Exception as faults:
            log.warning("task %s will be taken up again: %r", run.task.id, faults.exceptions[0])
            await asyncio.sleep(RETRY_SECONDS)

    def _forget(self, driving: asyncio.Task[None]) -> None:
        del self._driven[driving.get_name()]
        self._rt.journal.changes.poke(REQUESTS)
