"""Runs each trigger when it is due. Every server has a scheduler, whose state is all in the database."""

import asyncio
import logging
import time

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.triggers.due_times import run_due_time
from turnkeeper.triggers.labels import SeenIssues, poll_label
from turnkeeper.triggers.starting import Starter
from turnkeeper.triggers.store import CHANGES, TriggerStore

log = logging.getLogger(__name__)

RETRY_SECONDS = 5


class Scheduler:
    def __init__(self, starter: Starter) -> None:
        self._starter = starter
        self._rt = starter.rt
        self._store = TriggerStore(starter.rt)
        self._running: set[str] = set()
        # By trigger. It is only a cache, which saves requests to the forge.
        self._seen_issues: dict[str, SeenIssues] = {}
        # Assumed until the table has been read.
        self.has_triggers = True

    async def run(self) -> None:
        with self._rt.journal.changes.watch(CHANGES) as watch:
            async with asyncio.TaskGroup() as group:
                while True:
                    watch.take()
                    # A short wait, since timers stop while a machine sleeps and other servers add triggers.
                    pause = self._rt.settings.heartbeat
                    try:
                        pause = min([pause, *await self._start_due(group)])
                    except TurnkeeperError as error:
                        log.warning("triggers cannot be read for now: %s", error)
                    await watch.wait(pause)

    async def _start_due(self, group: asyncio.TaskGroup) -> list[float]:
        """Begin on the triggers that are due, and return the seconds until each of the others is."""
        due_times = await self._store.read_due_times()
        self.has_triggers = bool(due_times)
        self._seen_issues = {id: self._seen_issues.get(id, {}) for id in due_times}
        waits = {id: due_at - time.time() for id, due_at in due_times.items() if id not in self._running}
        for trigger_id, wait in waits.items():
            if wait <= 0:
                self._running.add(trigger_id)
                group.create_task(self._run_trigger(trigger_id))
        return [wait for wait in waits.values() if wait > 0]

    async def _run_trigger(self, trigger_id: str) -> None:
        try:
            state = await self._store.get(trigger_id)
            if state.record.due_at > time.time():
                return
            if state.record.request.cron:
                await run_due_time(self._starter, state)
            else:
                await poll_label(self._starter, state, self._seen_issues.get(trigger_id, {}))
        except Exception as error:
            log.warning("trigger %s will be tried again: %r", trigger_id, error)
            await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._running.remove(trigger_id)
            self._rt.journal.changes.poke(CHANGES)
