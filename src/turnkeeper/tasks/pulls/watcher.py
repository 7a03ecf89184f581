"""Polls the forges for tasks' pull requests, and begins a round of work when one calls for it.

A poll changes a record only if that is still as the poll found it, so several watchers do no harm.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable

from turnkeeper.api.errors import Problem, StoreError, TurnkeeperError
from turnkeeper.api.tasks import Retry
from turnkeeper.forges.base import Forge, Pull
from turnkeeper.forges.finding import open_forge
from turnkeeper.ids import new_id
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.secrets import build_redactor
from turnkeeper.tasks import control
from turnkeeper.tasks.pulls.access import require_may_push
from turnkeeper.tasks.pulls.feedback import read_feedback
from turnkeeper.tasks.pulls.record import PullRecord
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import REQUESTS, Superseded, TaskStore

log = logging.getLogger(__name__)

# A pull request that has called for no work in so long is taken to be abandoned.
MAX_IDLE_SECONDS = 30 * 86400


class PullWatcher:
    def __init__(self, rt: Runtime) -> None:
        self._rt = rt
        self._store = TaskStore(rt)
        # By host. A forge gets one request at a time, and one that hangs delays no other.
        self._polling: dict[str, asyncio.Task[None]] = {}
        self.busy = False

    async def run(self) -> None:
        settings = self._rt.settings
        with self._rt.journal.changes.watch(REQUESTS) as watch:
            async with asyncio.TaskGroup() as group:
                while True:
                    watch.take()
                    try:
                        await self._start_polls(group)
                    except TurnkeeperError as error:
                        log.warning("pull requests cannot be followed for now: %s", error)
                    await watch.wait(min(settings.poll_interval / 4, settings.heartbeat))

    async def _start_polls(self, group: asyncio.TaskGroup) -> None:
        watched = await self._store.list_watched(self._rt.settings.poll_interval)
        self.busy = bool(watched)
        due = defaultdict(list)
        for task_id, host, is_due in watched:
            if is_due:
                due[host].append(task_id)
        for host, task_ids in due.items():
            if host not in self._polling or self._polling[host].done():
                self._polling[host] = group.create_task(self._poll_each(task_ids))

    async def _poll_each(self, task_ids: list[str]) -> None:
        for task_id in task_ids:
            try:
                task = await self._store.claim_poll(task_id, self._rt.settings.poll_interval)
                if task and task.pull:
                    await _Poll(self._rt, task, task.pull).run()
            except Superseded:
                pass
            except Exception as error:
                log.warning("the pull request of the task %s was not polled: %r", task_id, error)


class _Poll:
    """One look at one task's pull request."""

    def __init__(self, rt: Runtime, task: TaskRecord, pull: PullRecord) -> None:
        self._rt = rt
        self._task = task
        self._pull = pull

    async def run(self) -> None:
        if self._task.phase == "ended" and time.time() - self._pull.published_at > MAX_IDLE_SECONDS:
            await self._change(_stop)
            return
        try:
            await self._look(await open_forge(self._rt.settings, self._pull.repository))
        except TurnkeeperError as error:
            if isinstance(error, StoreError) or error.code in ("task_busy", "task_not_found"):
                raise
            if self._task.phase == "ended":
                await self._note(self._pull.opened, build_redactor(self._rt.settings).value(error.problem))

    async def _look(self, forge: Forge) -> None:
        task = self._task
        pull = self._pull
        if pull.opened is None:
            if task.phase == "ended":
                await forge.read_default_branch()
                await self._change(_publish_again)
            return
        current = await forge.read_pull(pull.opened.number)
        if current.state != "open":
            await self._change(lambda task, pull: _end(task, pull, current))
        elif task.phase != "ended":
            return
        elif pull.should_repeat:
            await self._change(_publish_again)
        elif pull.takes_feedback:
            await self._take_feedback(forge, current)
        else:
            await self._note(current, None)

    async def _take_feedback(self, forge: Forge, current: Pull) -> None:
        rt = self._rt
        task = self._task
        await require_may_push(rt, task.owner, task.request.repository, self._pull.repository)
        # For a moment after a push, a forge may still name the commit before it.
        head = self._pull.pushed if current.head in task.commits else current.head
        feedback = await read_feedback(forge, current.number, head or "", set(self._pull.seen))
        if not feedback.items:
            await self._note(current, None, feedback.keys)
            return

        def begin_round(task: TaskRecord) -> None:
            pull = self._require_unchanged(task)
            pull.seen += feedback.keys
            pull.watch_error = None
            pull.rounds += 1
            pull.in_round = True
            pull.reply_key = new_id("reply")

        message = build_redactor(rt.settings, former=[forge.remote.token]).text(feedback.write_message())
        await control.retry(rt, task, Retry(input=message), begin_round=begin_round)

    async def _note(self, current: Pull | None, error: Problem | None, keys: list[str] | None = None) -> None:
        def edit(task: TaskRecord, pull: PullRecord) -> None:
            was_stuck = pull.is_stuck
            pull.opened = current
            pull.watch_error = error
            pull.seen += keys or []
            if pull.is_stuck and not was_stuck:
                task.dismissed = None

        if keys or (current, error) != (self._pull.opened, self._pull.watch_error):
            await self._change(edit)

    async def _change(self, edit: Callable[[TaskRecord, PullRecord], None]) -> None:
        await TaskStore(self._rt).change(
            self._task.id, lambda task: edit(task, self._require_unchanged(task))
        )

    def _require_unchanged(self, task: TaskRecord) -> PullRecord:
        if (task.pull, task.phase, task.ended_at) != (self._pull, self._task.phase, self._task.ended_at):
            raise Superseded(task.id)
        assert task.pull
        return task.pull


def _stop(task: TaskRecord, pull: PullRecord) -> None:
    pull.stopped = True


def _publish_again(task: TaskRecord, pull: PullRecord) -> None:
    pull.repeats += 1
    pull.watch_error = None
    task.phase = "publish"


def _end(task: TaskRecord, pull: PullRecord, current: Pull) -> None:
    """Record a merge or a closing. A round that is under way has no purpose any more."""
    if pull.in_round and task.phase in ("prepare", "baseline", "work"):
        task.phase = "cancel"
        task.queued = False
        pull.cancelled_because = f"Its pull request was {current.state} during a round, which pushed nothing."
    pull.opened = current
    pull.error = None
    pull.watch_error = None
    pull.end_round()
