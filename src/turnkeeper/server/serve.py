"""Runs the server until it is stopped, replaced or no longer needed."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable

import msgspec
import uvloop

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.cleanup.collector import Collector
from turnkeeper.host.pool import local_runtime
from turnkeeper.redaction import Redactor
from turnkeeper.runtime.context import Hosts, Runtime, Storage, open_storage
from turnkeeper.server.address import choose_token, listen, lock_data_folder, publish
from turnkeeper.server.app import create_app
from turnkeeper.server.child_reaper import end_children
from turnkeeper.server.context import Exit, Service
from turnkeeper.server.embedded import EmbeddedServer
from turnkeeper.server.idling import leave_when_idle
from turnkeeper.server.logs import configure_logging
from turnkeeper.server.metrics import Metrics
from turnkeeper.server.notifier import Notifier
from turnkeeper.server.permissions import authorize_task
from turnkeeper.server.publishing import Publishing
from turnkeeper.settings import Settings
from turnkeeper.tasks.driver import TaskDriver
from turnkeeper.triggers.scheduler import Scheduler
from turnkeeper.triggers.starting import Starter
from turnkeeper.webhooks.dispatcher import Dispatcher
from turnkeeper.workspace.executor import join_threads

log = logging.getLogger(__name__)

GRACEFUL_SECONDS = 2
# How long the hosts' last checkpoints may take before git counts as stuck.
HOSTS_SECONDS = 30

OpenRuntime = Callable[[Storage], contextlib.AbstractAsyncContextManager[tuple[Runtime, Hosts]]]


def serve(settings: Settings, *, background: bool = False, runtime: OpenRuntime = local_runtime) -> None:
    """Run the server.

    A `background` server is one that a command started. It leaves when it is not needed.
    """
    with lock_data_folder(settings, background=background) as lock:
        raise_open_file_limit()
        previous = settings.last_server()
        settings = msgspec.structs.replace(
            settings, token=choose_token(settings, previous), background=background
        )
        with listen(settings, previous) as listener, open_storage(settings) as storage:
            redactor = storage.secret_store.redactor(Options())
            configure_logging(redactor)
            try:
                how = uvloop.run(_serve(storage, runtime, listener, background))
            except Exception as error:
                log.exception("the server failed")
                raise _explain_crash(error, redactor) from error
            # Under the lock, since `stop` returns once that is free.
            join_threads()
        if how == "restart" and not background:
            print("restarting", file=lock, flush=True)
            os.execv(sys.executable, sys.orig_argv)


def _explain_crash(error: Exception, redactor: Redactor) -> TurnkeeperError:
    """Return the first cause, which task groups have wrapped."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TurnkeeperError):
        return error
    return TurnkeeperError.of("server_failed", redactor.text(f"{type(error).__name__}: {error}"))


def tune_interpreter() -> None:
    """Tune garbage collection and thread switching. Call it once everything is imported."""
    # The collector would otherwise walk every module's objects in the middle of a stream.
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    # SQLite lets go of the interpreter lock at each statement, and would wait 5 ms to get it back.
    sys.setswitchinterval(0.0005)


def raise_open_file_limit() -> None:
    """Raise the limit on open files.

    Each awake session and each reader takes descriptors, and macOS starts with 256.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10240 if hard == resource.RLIM_INFINITY else min(hard, 10240)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


async def _serve(storage: Storage, runtime: OpenRuntime, listener: socket.socket, background: bool) -> Exit:
    settings = storage.settings
    metrics = Metrics()
    publishing = Publishing(storage, metrics.registry)
    notifiers = [Notifier(settings.home, settings.notify)] if settings.notify else []
    async with contextlib.AsyncExitStack() as stack:
        # First, since hosts commit as soon as the runtime opens.
        listeners = [metrics.observe, *(notifier.observe for notifier in notifiers)]
        stack.enter_context(storage.journal.changes.subscribe(*listeners))
        rt, hosts = await stack.enter_async_context(runtime(storage))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        driver = TaskDriver(rt)
        scheduler = Scheduler(Starter(rt, authorize_task))

        def is_busy() -> bool:
            return hosts.busy or webhooks.busy or driver.busy or scheduler.has_triggers

        service = Service(rt, metrics, publishing, Collector(rt), is_busy)
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, service.request_exit, "stop")
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, service.request_exit, "leave")
        http = _http_server(service)
        service.connections = http.server_state.connections
        serving = tasks.create_task(http.serve([listener]))
        webhooks = Dispatcher(rt)
        jobs = [
            *(notifier.run for notifier in notifiers),
            publishing.run,
            webhooks.run,
            service.collector.run,
        ]
        # A cluster's tasks are driven by its workers.
        if not settings.temporal:
            jobs.append(driver.run)
        scheduling = tasks.create_task(scheduler.run())
        running = [tasks.create_task(job()) for job in jobs]
        if background:
            running.append(tasks.create_task(leave_when_idle(service)))
        tune_interpreter()
        log.info("serving", extra={"url": publish(settings, listener).url})

        how = await service.exit
        log.info("exiting: %s", how)
        driver.close()
        # Now, or a git that the exit ends would count as a failed run.
        scheduling.cancel()
        if how == "stop":
            with contextlib.suppress(OSError):
                settings.stop_marker.touch()
        loop.call_later(HOSTS_SECONDS, end_children)
        await (hosts.stop() if how == "stop" else hosts.leave())
        storage.journal.changes.close()
        http.should_exit = True
        await serving
        end_children()
        # Uvicorn has cancelled these. Unless they clean up now, the loop's end cancels that too.
        await asyncio.gather(*http.server_state.tasks, return_exceptions=True)
        await asyncio.gather(publishing.catch_up(GRACEFUL_SECONDS), webhooks.catch_up(GRACEFUL_SECONDS))
        for job in running:
            job.cancel()
    return how


def _http_server(service: Service) -> EmbeddedServer:
    return EmbeddedServer(
        create_app(service),
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=GRACEFUL_SECONDS,
    )
