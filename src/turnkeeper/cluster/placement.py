"""A server's side of a cluster: it hosts nothing, and asks Temporal to find each session a worker."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NoReturn

from sqlalchemy import select
from temporalio.client import Client

from turnkeeper import clock
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import Blocker
from turnkeeper.cluster import temporal
from turnkeeper.cluster.notifications import SERVERS, relay
from turnkeeper.cluster.storage import share_storage
from turnkeeper.cluster.workflow import Plan
from turnkeeper.codex.skills import choose_skills
from turnkeeper.journal.decisions import TurnBlocked
from turnkeeper.journal.records import Record, to_record
from turnkeeper.journal.state import State
from turnkeeper.runtime.context import Runtime, Storage
from turnkeeper.sessions.repositories import require_repository
from turnkeeper.sessions.validation import invalid
from turnkeeper.store.commits import Commit, decode_state
from turnkeeper.store.tables import sessions

log = logging.getLogger(__name__)

# Idle sessions are many and in no hurry, so they are looked at in one round of so many.
FULL_ROUND = 60
SILENT_WAIT_SECONDS = 5


def _is_due(stalled_rounds: int) -> bool:
    return stalled_rounds > 1 and stalled_rounds.bit_count() == 1


def _make_waiting_notice(state: State) -> list[Record]:
    """Say that a turn waits for a worker.

    Only while a turn's acceptance is the journal's last record, so it is said once by all the servers.
    """
    turn = state.next_turn
    now = clock.now(state.clock)
    if state.turn or turn is None or state.queue[-1].record != state.records or state.reservation(now):
        return []
    if now - state.active_at < SILENT_WAIT_SECONDS:
        return []
    blocker = Blocker("worker", "a worker: none is running, all are full, or Temporal cannot be reached")
    return [to_record(TurnBlocked(turn.id, blocker))]


class TemporalPlacement:
    busy = False

    def __init__(self, storage: Storage, client: Client) -> None:
        self._storage = storage
        self._settings = storage.settings
        self._client = client
        self._latest: State | None = None
        # For how many rounds each session's journal has had this length.
        self._stalls: dict[tuple[str, int], int] = {}

    async def check(self, session_id: str, workspace: Path, options: Options) -> None:
        if not workspace.is_relative_to(self._settings.session_folder(session_id)):
            require_repository(self._settings, None)
        if options.writable:
            raise invalid("A cluster's workers share no folder, so it takes no `writable`.")
        choose_skills(options.skills, self._settings.home)

    @contextmanager
    def hold(self, folder: Path) -> Iterator[None]:
        """Do nothing: no two sessions of a cluster share a folder."""
        yield

    async def ensure_hosted(self, session_id: str) -> None:
        """Ask Temporal for a worker. It does not fail: the turn is stored, and `reconcile` will ask again."""
        # A host stays for as long as it has a Codex, and the database has told it already.
        latest, self._latest = self._latest, None
        if latest and latest.session_id == session_id and latest.agent.process:
            return
        query = select(sessions.c.state, sessions.c.worker).where(sessions.c.id == session_id)
        try:
            for state, worker in await self._storage.queries.rows(query):
                if decode_state(state).agent.process is None:
                    await self._wake(session_id, worker, asleep=True)
        except TurnkeeperError as error:
            log.warning("the session is not placed yet: %s", error, extra={"session_id": session_id})

    async def reconcile(self) -> NoReturn:
        """Start the workflows that a crash or an outage kept from starting, or that were ended by hand."""
        rounds = 0
        while True:
            try:
                await self._remind(everyone=rounds % FULL_ROUND == 0)
                rounds += 1
            except TurnkeeperError as error:
                log.warning("sessions cannot be placed: %s", error)
                rounds = 0
            await asyncio.sleep(self._settings.failover_after / 6)

    async def _remind(self, *, everyone: bool) -> None:
        """Ask again for the sessions that have no host.

        A journal that grows has a host. One that stands still is asked for after 2, 4, 8… rounds.
        """
        running = (sessions.c.state_name == "running").label("running")
        needy = select(*sessions.c["id", "worker", "records"], running).where(sessions.c.needs_host == 1)
        rows = await self._storage.queries.rows(needy if everyone else needy.where(running))
        journals = ((row.id, row.records) for row in rows)
        stalls = self._stalls = {journal: self._stalls.get(journal, 0) + 1 for journal in journals}
        due = [row for row in rows if everyone or _is_due(stalls[row.id, row.records])]
        for row in due:
            if row.running and _make_waiting_notice(await self._storage.journal.state(row.id)):
                await self._storage.journal.append(row.id, _make_waiting_notice)
        for row in due:
            await self._wake(row.id, row.worker, asleep=False)

    async def stop(self) -> None:
        """Do nothing: the turns run on workers, which go on."""

    leave = stop

    def observe(self, commit: Commit) -> None:
        """Keep the latest state. `ensure_hosted` follows its caller's commit, so this saves it a read."""
        self._latest = commit.state

    async def _wake(self, session_id: str, worker: str | None, *, asleep: bool) -> None:
        await temporal.wake(self._client, Plan(session_id, worker, self._settings.failover_after, asleep))


@asynccontextmanager
async def open_cluster_runtime(storage: Storage) -> AsyncIterator[tuple[Runtime, TemporalPlacement]]:
    storage, clones = share_storage(storage)
    await storage.trash.recover()
    # Lazily, so that a server accepts turns and serves history while Temporal is down.
    placement = TemporalPlacement(storage, await temporal.connect(storage.settings, lazy=True))
    async with asyncio.TaskGroup() as tasks:
        jobs = [
            tasks.create_task(job)
            for job in (relay(storage, SERVERS), placement.reconcile(), clones.keep_swept())
        ]
        try:
            with storage.journal.changes.subscribe(placement.observe):
                yield Runtime(**vars(storage), placement=placement), placement
        finally:
            for job in jobs:
                job.cancel()
