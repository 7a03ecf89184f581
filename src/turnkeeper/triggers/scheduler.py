"""Attends to each trigger when it is due. Every server runs one, and it keeps nothing that matters."""

import asyncio
import logging
import time

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.triggers.due_times import run_due_time
from turnkeeper.triggers.labels import Sightings, poll_label
from turnkeeper.triggers.starting import Starter
from turnkeeper.triggers.store import CHANGES, TriggerStore

log = logging.getLogger(__name__)

RETRY_SECONDS = 5


class Scheduler:
    def __init__(self, starter: Starter) -> None:
        self._starter = starter
        self._rt = starter.rt
        self._store = TriggerStore(starter.rt)
        self._attending: set[str] = set()
        # By trigger. They only save requests.
        self._sightings: dict[str, Sightings] = {}
        # Until the table has been read, it may have some.
        self.has_triggers = True

    async def run(self) -> None:
        with self._rt.journal.changes.watch(CHANGES) as watch:
            async with asyncio.TaskGroup() as group:
                while True:
                    watch.take()
                    # No longer: timers stop while a machine sleeps, and other servers add triggers.
                    pause = self._rt.settings.heartbeat
                    try:
                        pause = min([pause, *await self._attend_to_due(group)])
                    except TurnkeeperError as error:
                        log.warning("triggers cannot be read for now: %s", error)
                    await watch.wait(pause)

    async def _attend_to_due(self, group: asyncio.TaskGroup) -> list[float]:
        """Begin on the triggers that are due, and return the seconds until each of the others is."""
        due_times = await self._store.read_due_times()
        self.has_triggers = bool(due_times)
        self._sightings = {id: self._sightings.get(id, {}) for id in due_times}
        waits = {id: due_at - time.time() for id, due_at in due_times.items() if id not in self._attending}
        for trigger_id, wait in waits.items():
            if wait <= 0:
                self._attending.add(trigger_id)
                group.create_task(self._attend(trigger_id))
        return [wait for wait in waits.values() if wait > 0]

    async def _attend(self, trigger_id: str) -> None:
        try:
            state = await self._store.get(trigger_id)
            if state.record.due_at > time.time():
                return
            if state.record.request.cron:
                await run_due_time(self._starter, state)
            else:
                await poll_label(self._starter, state, self._sightings.get(trigger_id, {}))
        except Exception as error:
            log.warning("trigger %s will be tried again: %r", trigger_id, error)
            await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._attending.remove(trigger_id)
            self._rt.journal.changes.poke(CHANGES)
