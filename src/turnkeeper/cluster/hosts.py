"""A worker's side of a cluster: Temporal's activities, over the hosts of one machine.

A host does not end with its activity, which Temporal also cancels when it is Temporal that failed.
It ends when its session sleeps or the database fences it. A new attempt on the same worker joins
the host that runs, so there is never a second.
"""

import asyncio
import contextlib
import logging
import time
from typing import NoReturn

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cluster.snapshots import SnapshotStore
from turnkeeper.cluster.takeover import take_over
from turnkeeper.cluster.workflow import HOST, REACH_DATABASE, VOLUNTEER, HostOutcome, queue_of
from turnkeeper.codex.process import discard_homes
from turnkeeper.host.pool import RETRY_SECONDS, HostPool
from turnkeeper.journal.state import State
from turnkeeper.runtime.context import Storage
from turnkeeper.sandbox.gateway.control import stop_gateway
from turnkeeper.store.commits import Commit

log = logging.getLogger(__name__)

# A worker that would have to put a session to sleep first leaves so many offers to the others.
OFFERS_PASSED_WHEN_FULL = 2


def _refusal(reason: str, *, for_good: bool = False) -> ApplicationError:
    return ApplicationError(reason, non_retryable=for_good, category=ApplicationErrorCategory.BENIGN)


class WorkerHosts(HostPool):
    """A worker's hosts, and the activities by which Temporal places sessions on them."""

    def __init__(self, storage: Storage, tasks: asyncio.TaskGroup, worker: str, saves: SnapshotStore) -> None:
        super().__init__(storage, tasks)
        self._worker = worker
        self._saves = saves
        # Each session's Codex home here. Once another worker has the session, only this says which.
        self._homes: dict[str, str] = {}
        self._coming_back = False
        self._database_reached_at = time.monotonic()

    def observe(self, commit: Commit) -> None:
        """Note which Codex home a session has. Must be given every commit of this worker."""
        self._note_home(commit.state)

    def hosts(self, session_id: str) -> bool:
        """Whether the session has a host on this worker."""
        return session_id in self._hosts

    async def recover(self) -> None:
        for session in await self._storage.queries.needing_host():
            self._note_home(session.state)
        await super().recover()

    async def leave(self) -> None:
        self._coming_back = True
        await super().leave()

    async def drain(self) -> None:
        """Finish the running turns, and give every session up."""
        self._close()
        while self._hosts:
            # Their work is saved, so another worker can do the waiting.
            for session_id in self.scheduler.paused:
                self._hosts[session_id].cancel()
            await self._wait_for_hosts(RETRY_SECONDS)
        await asyncio.to_thread(stop_gateway, self._settings.sandboxes)

    async def watch_database(self) -> NoReturn:
        while True:
            with contextlib.suppress(ApplicationError):
                await self.reach_database()
            await asyncio.sleep(self._settings.failover_after / 4)

    @activity.defn(name=REACH_DATABASE)
    async def reach_database(self) -> str:
        try:
            await self._storage.queries.feed_position()
        except TurnkeeperError as error:
            raise _refusal(str(error)) from error
        self._database_reached_at = time.monotonic()
        return self._worker

    @activity.defn(name=VOLUNTEER)
    async def volunteer(self, session_id: str) -> str:
        """Offer to host a session by returning this worker's id, or raise to leave it to another."""
        own_queue = activity.info().task_queue == queue_of(self._worker)
        # Whether a worker without the database keeps its own sessions is for the workflow to find out.
        if not own_queue:
            await self.reach_database()
        if self.hosts(session_id):
            return self._worker
        if self.scheduler.closed:
            # On the shared queue the offer must go round again, for another worker to take.
            raise _refusal("This worker is leaving.", for_good=own_queue and not self._coming_back)
        awake = self._hosts.keys() - self.scheduler.paused
        room = self._settings.max_awake - len(awake)
        running = sum(map(self.scheduler.is_running, awake))
        if room <= 0 and (activity.info().attempt <= OFFERS_PASSED_WHEN_FULL or running == len(awake)):
            raise _refusal("This worker is full.")
        return self._worker

    @activity.defn(name=HOST)
    async def host(self, session_id: str) -> HostOutcome:
        """Host a session, heartbeating, and return why that has ended."""
        limit = self._settings.failover_after
        async with asyncio.TaskGroup() as tasks:
            holding = tasks.create_task(self._hold_through_outages(session_id))
            while True:
                activity.heartbeat()
                await asyncio.wait([holding], timeout=limit / 4)
                if holding.done():
                    return holding.result()
                if time.monotonic() - self._database_reached_at > limit:
                    holding.cancel()
                    return "cut_off"

    async def _hold_through_outages(self, session_id: str) -> HostOutcome:
        while True:
            try:
                return await self._hold(session_id)
            except TurnkeeperError as error:
                if error.code == "session_not_found":
                    return "asleep"
                log.warning("the session waits: %s", error, extra={"session_id": session_id})
                await asyncio.sleep(RETRY_SECONDS)

    async def _hold(self, session_id: str) -> HostOutcome:
        storage = self._storage
        session = await storage.queries.session(session_id)
        if session.state.needs_host and not self.scheduler.closed:
            if session.worker != self._worker:
                await self._forget(session_id)
            asked_at = activity.info().scheduled_time.timestamp()
            if await take_over(storage, self._saves, session_id, self._worker, asked_at):
                await self.ensure_hosted(session_id)
        if host := self._hosts.get(session_id):
            await asyncio.wait([host])
        session = await storage.queries.session(session_id)
        if not session.state.needs_host:
            return "asleep"
        leaving_for_good = self.scheduler.closed and not self._coming_back
        return "released" if leaving_for_good or session.worker != self._worker else "kept"

    async def _forget(self, session_id: str) -> None:
        """End the host and the Codex of a session that has been on another worker, perhaps unnoticed."""
        if host := self._hosts.get(session_id):
            host.cancel()
            await asyncio.wait([host])
        await self._on_replaced(session_id)

    async def _on_replaced(self, session_id: str) -> None:
        if home := self._homes.get(session_id):
            log.warning(
                "another worker has the session; ending its Codex here", extra={"session_id": session_id}
            )
            await asyncio.to_thread(discard_homes, [self._settings.homes / home])
            self._homes.pop(session_id, None)

    def _note_home(self, state: State) -> None:
        if state.agent.process:
            self._homes[state.session_id] = state.agent.process.home
        else:
            self._homes.pop(state.session_id, None)
