"""Runs a worker until it is drained, stopped or restarted."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Awaitable, Callable
from datetime import timedelta

import uvloop
from prometheus_client import start_http_server
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.cluster import identity, temporal
from turnkeeper.cluster.clone_store import SharedCloneStore
from turnkeeper.cluster.hosts import WorkerHosts
from turnkeeper.cluster.notifications import Announcer, relay
from turnkeeper.cluster.placement import TemporalPlacement
from turnkeeper.cluster.storage import share_storage
from turnkeeper.cluster.workflow import SHARED_QUEUE, SessionWorkflow, queue_of
from turnkeeper.runtime.context import Runtime, Storage, open_storage
from turnkeeper.server.address import lock_data_folder
from turnkeeper.server.child_reaper import end_children
from turnkeeper.server.logs import configure_logging
from turnkeeper.server.metrics import Metrics
from turnkeeper.server.notifier import Notifier
from turnkeeper.server.serve import HOSTS_SECONDS, raise_open_file_limit, tune_interpreter
from turnkeeper.settings import Settings
from turnkeeper.tasks.driver import TaskDriver
from turnkeeper.workspace.executor import join_threads

log = logging.getLogger(__name__)

RECONNECT_SECONDS = 1
# For the last activities to report. If Temporal is down, their heartbeats lapse instead.
SHUTDOWN_SECONDS = 5
# `volunteer` limits a worker's sessions; Temporal's own limit must never be the one that is met.
MAX_ACTIVITIES = 100_000

Ending = Callable[[], Awaitable[None]]


def work(settings: Settings, metrics_port: int | None = None) -> None:
    with lock_data_folder(settings, background=False):
        raise_open_file_limit()
        worker = identity.load_worker_id(settings)
        with open_storage(settings, worker) as local:
            storage, clones = share_storage(local)
            configure_logging(storage.secret_store.redactor(Options()))
            metrics = Metrics()
            _serve_metrics(metrics, settings.host, metrics_port)
            with storage.journal.changes.subscribe(metrics.observe):
                uvloop.run(_work(storage, clones, worker))
            join_threads()


def _serve_metrics(metrics: Metrics, host: str, port: int | None) -> None:
    try:
        if port is not None:
            start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise TurnkeeperError.of(
            "settings_invalid", f"Cannot serve metrics on port {port}: {error}"
        ) from error


async def _work(storage: Storage, clones: SharedCloneStore, worker: str) -> None:
    settings = storage.settings
    done = asyncio.Event()
    async with contextlib.AsyncExitStack() as subscriptions, asyncio.TaskGroup() as tasks:
        hosts = WorkerHosts(storage, tasks, worker, clones.saves)
        placement = TemporalPlacement(storage, await temporal.connect(settings, lazy=True))
        driver = TaskDriver(Runtime(**vars(storage), placement=placement), worker)
        endings = _handle_signals(hosts)
        announcer = Announcer(storage)
        subscriptions.enter_context(storage.journal.changes.subscribe(hosts.observe, announcer.observe))
        subscriptions.enter_context(storage.journal.extend_commits(announcer.send_first_token))
        jobs = [
            hosts.spares.keep_filled(),
            hosts.watch_database(),
            announcer.run(),
            relay(storage, worker),
            clones.keep_swept(hosts.hosts),
            driver.run(),
        ]
        if settings.notify:
            notifier = Notifier(settings.home, settings.notify)
            subscriptions.enter_context(storage.journal.changes.subscribe(notifier.observe))
            jobs.append(notifier.run())
        running = list(map(tasks.create_task, jobs))
        # Adoption waits for no word from Temporal: the database says whose the sessions are.
        await hosts.recover()
        polling = tasks.create_task(_poll(settings, hosts, worker, done))
        tune_interpreter()
        identity.write_pid_file(settings)
        log.info("working as %s", worker)

        await _end(endings, tasks, driver)
        end_children()
        await announcer.flush()
        done.set()
        await asyncio.wait([polling], timeout=SHUTDOWN_SECONDS)
        for task in (polling, *running):
            task.cancel()


def _handle_signals(hosts: WorkerHosts) -> asyncio.Queue[Ending]:
    endings: asyncio.Queue[Ending] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def end_soon(ending: Ending) -> None:
        loop.call_later(HOSTS_SECONDS, end_children)
        endings.put_nowait(ending)

    loop.add_signal_handler(signal.SIGINT, end_soon, hosts.stop)
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, end_soon, hosts.leave)
    loop.add_signal_handler(identity.DRAIN_SIGNAL, endings.put_nowait, hosts.drain)
    return endings


async def _end(endings: asyncio.Queue[Ending], tasks: asyncio.TaskGroup, driver: TaskDriver) -> None:
    """Wait for a signal, and shut down as it asks.

    A later signal takes over from an earlier one, so that a long drain can be cut short.
    """

    async def run(ending: Ending) -> None:
        log.info("exiting: %s", ending.__name__)
        await ending()

    ending = await endings.get()
    driver.close()
    while True:
        current = tasks.create_task(run(ending))
        later = tasks.create_task(endings.get())
        await asyncio.wait([current, later], return_when=asyncio.FIRST_COMPLETED)
        current.cancel()
        if later.cancel():
            return
        ending = later.result()


async def _poll(settings: Settings, hosts: WorkerHosts, worker: str, done: asyncio.Event) -> None:
    """Take tasks from Temporal until `done`. Once connected, the SDK rides out outages by itself."""
    while not done.is_set():
        try:
            common, own = _make_pollers(await temporal.connect(settings), settings, hosts, worker)
            async with own, common:
                await done.wait()
        except temporal.FAULTS as error:
            log.warning("Temporal cannot be used: %s", error)
            await asyncio.sleep(RECONNECT_SECONDS)


def _make_pollers(
    client: Client, settings: Settings, hosts: WorkerHosts, worker: str
) -> tuple[Worker, Worker]:
    # Each open poll of a frozen worker can delay one task, so there are few.
    few = PollerBehaviorSimpleMaximum(1)
    common = Worker(
        client,
        task_queue=SHARED_QUEUE,
        identity=worker,
        workflows=[SessionWorkflow],
        activities=[hosts.volunteer, hosts.reach_database],
        # A cached workflow's next step goes to a sticky queue, where it would wait for a dead worker.
        max_cached_workflows=0,
        # Or the worker that runs a step would always be the one to volunteer.
        disable_eager_activity_execution=True,
        workflow_task_poller_behavior=few,
        activity_task_poller_behavior=few,
    )
    own = Worker(
        client,
        task_queue=queue_of(worker),
        identity=worker,
        activities=[hosts.volunteer, hosts.reach_database, hosts.host],
        max_concurrent_activities=MAX_ACTIVITIES,
        max_heartbeat_throttle_interval=timedelta(seconds=settings.failover_after / 4),
        graceful_shutdown_timeout=timedelta(seconds=SHUTDOWN_SECONDS / 2),
    )
    return common, own
