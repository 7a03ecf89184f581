"""Runs the clean-up, on request and as a background job of the server."""

import asyncio
import logging
from collections.abc import AsyncIterator

from turnkeeper import clock
from turnkeeper.api.admin import CleanUp
from turnkeeper.cleanup.leftovers import remove_leftovers
from turnkeeper.cleanup.orphans import (
    remove_handoff_scratch,
    remove_orphan_folders,
    remove_orphan_homes,
    remove_unused_seeds,
)
from turnkeeper.cleanup.reserve import keep_reserve, using_reserve
from turnkeeper.cleanup.retention import remove_history
from turnkeeper.cleanup.stored_files import link_equal_checkpoints, remove_old_trash
from turnkeeper.cleanup.sweep import Sweep
from turnkeeper.cleanup.tasks import is_needed_by_task, remove_old_tasks
from turnkeeper.formatting import format_size
from turnkeeper.runtime.context import Runtime
from turnkeeper.store.queries import StoredSession
from turnkeeper.store.space import vacuum
from turnkeeper.workspace.executor import in_thread

log = logging.getLogger(__name__)

PAGE = 200
# Soon enough for a background server, which may live ten minutes, but not while its first turn starts.
FIRST_RUN_SECONDS = 120


class Collector:
    def __init__(self, rt: Runtime) -> None:
        self._rt = rt
        self._one_at_a_time = asyncio.Lock()

    async def collect(self, *, dry_run: bool, idle: float) -> CleanUp:
        """Run one clean-up.

        Sessions that were used in the last `idle` seconds are left alone, unless retention ends them.
        """
        async with self._one_at_a_time:
            with using_reserve(self._rt.settings.home):
                return await self._collect(Sweep(self._rt, dry_run), idle)

    async def _collect(self, sweep: Sweep, idle: float) -> CleanUp:
        await remove_old_trash(sweep)
        await remove_orphan_homes(sweep)
        await remove_handoff_scratch(sweep)
        session_ids = set()
        async for session in self._sessions():
            session_ids.add(session.id)
            await self._tidy(sweep, session, idle)
        await remove_old_tasks(sweep)
        if self._keeps_files:
            await remove_orphan_folders(sweep, session_ids)
            await remove_unused_seeds(sweep)
            await link_equal_checkpoints(sweep)
        if not sweep.dry_run:
            await vacuum(self._rt.database)
        return sweep.result()

    async def run(self) -> None:
        settings = self._rt.settings
        await in_thread(keep_reserve, settings.home)
        pause = min(FIRST_RUN_SECONDS, settings.gc_interval)
        while pause:
            await asyncio.sleep(pause)
            pause = settings.gc_interval
            try:
                done = await self.collect(dry_run=False, idle=settings.gc_after)
            except Exception:
                # Turns must go on, whatever happens here.
                log.exception("the clean-up failed")
                continue
            for item in done.removed:
                log.info("removed %s %s (%s)", item.kind, item.path, format_size(item.bytes))
            for kept in done.kept:
                if kept.failed:
                    log.warning("could not remove %s: %s", kept.path, kept.reason)

    @property
    def _keeps_files(self) -> bool:
        """Whether this machine holds the sessions' files.

        In a cluster a session's folder is only a copy, which the clone store sweeps.
        """
        return not self._rt.settings.temporal

    async def _tidy(self, sweep: Sweep, session: StoredSession, idle: float) -> None:
        state = session.state
        now = clock.now(state.clock)
        stopping = state.closed and state.needs_host
        if state.current_turn_id or state.agent.subagents or state.reservation(now) or stopping:
            return
        if await is_needed_by_task(sweep, session):
            return
        # An imported session's last turn can be much older than the session.
        unused = now - max(state.used_at, session.created_at)
        days = self._rt.settings.retention_days
        if days and unused > days * 86400 and not state.needs_host and await remove_history(sweep, session):
            return
        if not sweep.dry_run:
            await self._rt.secret_store.sweep(session.id, state.sealed_keys)
        if unused >= idle and self._keeps_files:
            await remove_leftovers(sweep, session)

    async def _sessions(self) -> AsyncIterator[StoredSession]:
        before = None
        while page := await self._rt.queries.sessions(limit=PAGE, before=before):
            for session in page:
                yield session
            before = page[-1].id
