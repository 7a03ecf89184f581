"""Hosts sessions on this machine, each as a task."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from turnkeeper.agents.launch import plan_agent_launch
from turnkeeper.api.errors import StoreError, TurnkeeperError, is_disk_full, problem
from turnkeeper.api.options import CODEX, Options
from turnkeeper.codex.config_check import require_valid_config
from turnkeeper.codex.launch import plan_launch, user_codex
from turnkeeper.codex.process import discard_homes
from turnkeeper.codex.spares import Spares
from turnkeeper.host.assembly import open_host
from turnkeeper.host.host import folder_written
from turnkeeper.host.scheduler import Scheduler
from turnkeeper.ids import new_id
from turnkeeper.journal.decisions import QueueHeld, StopRequested
from turnkeeper.runners.base import traits_of
from turnkeeper.runtime.context import Runtime, Storage
from turnkeeper.runtime.leases import release_dead_leases
from turnkeeper.sandbox.gateway.control import ensure_gateway, stop_gateway
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.store.commits import Fenced
from turnkeeper.workspace.folders import usable_folder

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
ATTEMPTS = 3


class HostPool:
    """The placement for one machine: it runs a host for each session that needs one."""

    def __init__(self, storage: Storage, tasks: asyncio.TaskGroup) -> None:
        self._storage = storage
        self._settings = storage.settings
        self._tasks = tasks
        self.spares = Spares(self._settings.homes, self._settings.spares)
        self.scheduler = Scheduler(self._settings.max_awake, storage.journal.changes.poke)
        self._hosts: dict[str, asyncio.Task[None]] = {}
        # Asked for since their host last started, which may have just found nothing to do.
        self._wanted: set[str] = set()

    @property
    def busy(self) -> bool:
        return self.scheduler.busy

    async def check(self, session_id: str, workspace: Path, options: Options) -> None:
        if not workspace.is_relative_to(self._settings.session_folder(session_id)):
            writing = options.permissions != "read-only"
            usable_folder(str(workspace), writing=writing, data_folder=self._settings.home)
        if options.agent != CODEX:
            plan_agent_launch(self._settings, session_id, workspace, options)
            return
        launch = plan_launch(self._settings, session_id, workspace, options)
        await require_valid_config(launch.program.binary, user_codex(options), self._settings.home)

    async def ensure_hosted(self, session_id: str) -> None:
        self._wanted.add(session_id)
        if session_id not in self._hosts and not self.scheduler.closed:
            self._hosts[session_id] = self._tasks.create_task(self._keep_hosted(session_id))

    @contextlib.contextmanager
    def hold(self, folder: Path) -> Iterator[None]:
        if writer := self.scheduler.writer_in(folder):
            raise TurnkeeperError.of("session_busy", f"{writer} is writing in {folder}.")
        holder = new_id("hold")
        self.scheduler.mark_running(holder, folder)
        try:
            yield
        finally:
            self.scheduler.release(holder, awake=False)

    async def recover(self) -> None:
        """Adopt what the last server left, and end what belongs to no session."""
        sessions = await self._storage.queries.needing_host()
        owned = {process.home for session in sessions if (process := session.state.agent.process)}
        orphans = [folder for folder in self._settings.homes.glob("*") if folder.name not in owned]
        for session in sessions:
            turn = session.state.turn
            if turn and not turn.paused and (traits := traits_of(turn.runner)).needs_process:
                # Before any queued turn can be admitted to the same folder.
                options = await self._storage.secret_store.load_options(session.state, in_use=True)
                self.scheduler.mark_running(
                    session.id, folder_written(Path(session.workspace), options, traits)
                )
        for session in sessions:
            await self.ensure_hosted(session.id)
        await asyncio.to_thread(discard_homes, orphans)
        with contextlib.suppress(TurnkeeperError, OSError):
            launch = plan_launch(self._settings, "spare", self._settings.homes, Options())
            if self._settings.spares and launch.network_rules:
                ensure_gateway(self._settings.sandboxes)
            await self.spares.start_first(launch.program)

    async def stop(self) -> None:
        """Interrupt the turns, and leave no process."""
        self._close()
        error = problem("turn_interrupted", "The server was stopped.")
        while self._hosts:
            for session in await self._storage.queries.needing_host():
                if (turn := session.state.turn) and not turn.stop:
                    await self._storage.journal.record(
                        session.id, StopRequested(turn.id, "interrupted", error)
                    )
            await self._wait_for_hosts(RETRY_SECONDS)
        # Otherwise they would start with whichever command next starts a server.
        for session in await self._storage.queries.needing_host():
            await self._storage.journal.record(session.id, QueueHeld())
        await asyncio.to_thread(stop_gateway, self._settings.sandboxes)

    async def leave(self) -> None:
        """Leave running turns for the next server, and put the other sessions to sleep."""
        self._close()
        while self._hosts:
            for session_id, host in self._hosts.items():
                if self.scheduler.is_running(session_id):
                    host.cancel()
            await self._wait_for_hosts(RETRY_SECONDS)
        await asyncio.to_thread(self.stop_unused_gateway)

    def stop_unused_gateway(self) -> None:
        if not Sandbox.list_in(self._settings.sandboxes):
            stop_gateway(self._settings.sandboxes)

    def cancel(self) -> None:
        """Cancel every host, which leaves its Codex running."""
        self._close()
        for host in self._hosts.values():
            host.cancel()

    def _close(self) -> None:
        self.scheduler.closed = True
        for session_id in self._hosts:
            self._storage.journal.changes.poke(session_id)

    async def _wait_for_hosts(self, timeout: float) -> None:
        if self._hosts:
            await asyncio.wait(self._hosts.values(), timeout=timeout)
        self._hosts = {session_id: host for session_id, host in self._hosts.items() if not host.done()}

    async def _on_replaced(self, session_id: str) -> None:
        """Clean up after losing a session. On one machine, the new host has its Codex too."""

    async def _keep_hosted(self, session_id: str) -> None:
        """Run hosts while the session is wanted. One that fails is replaced, as a crashed server is."""
        faults: list[str] = []
        try:
            while session_id in self._wanted:
                self._wanted.discard(session_id)
                give_up = faults[-1] if len(faults) >= ATTEMPTS else None
                try:
                    async with open_host(self._storage, session_id, self.spares, self.scheduler) as host:
                        await (host.give_up(give_up) if give_up else host.run())
                    faults.clear()
                    if give_up:
                        self._wanted.add(session_id)
                except Fenced:
                    await self._on_replaced(session_id)
                    return
                except Exception as error:
                    if isinstance(error, TurnkeeperError) and error.code == "session_not_found":
                        return
                    log.exception("the host failed", extra={"session_id": session_id})
                    # Most of the store's faults pass, and Codex works on meanwhile.
                    passing = isinstance(error, StoreError) and error.problem.retryable
                    if not (passing or is_disk_full(error)):
                        faults.append(f"{type(error).__name__}: {error}")
                    # When even giving up keeps failing, the session waits until it is next asked for.
                    if self.scheduler.closed or len(faults) >= 2 * ATTEMPTS:
                        return
                    self._wanted.add(session_id)
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._hosts.pop(session_id, None)
            self.scheduler.release(session_id, awake=False)


@asynccontextmanager
async def local_runtime(storage: Storage) -> AsyncIterator[tuple[Runtime, HostPool]]:
    """Host sessions here. Unless the pool's `stop` or `leave` is called, every Codex is left running."""
    async with asyncio.TaskGroup() as tasks:
        hosts = HostPool(storage, tasks)
        filling = tasks.create_task(hosts.spares.keep_filled())
        try:
            await release_dead_leases(storage)
            await storage.trash.recover()
            await hosts.recover()
            yield Runtime(**vars(storage), placement=hosts), hosts
        finally:
            filling.cancel()
            hosts.cancel()
            # A request's own sandbox, such as a set-up command's, outlasts `leave`.
            hosts.stop_unused_gateway()
