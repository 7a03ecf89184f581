"""Runs a plan's trials side by side, in one process, and writes the reports."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import msgspec
import platformdirs
import uvloop

from turnkeeper.codex.process import discard_homes
from turnkeeper.evals.hiding import find_hidden_paths, remember_run
from turnkeeper.evals.model.provider import LiveModel
from turnkeeper.evals.model.server import serve_loopback
from turnkeeper.evals.other_agents import point_at_proxy
from turnkeeper.evals.plan import Attempt, Plan
from turnkeeper.evals.reporting.report import Report, Trial
from turnkeeper.evals.results import Results, open_results
from turnkeeper.evals.sources import digest
from turnkeeper.evals.trial import RunContext, find_limit, run_trial
from turnkeeper.evals.trial_dirs import TOKEN_VARIABLE
from turnkeeper.files import remove_tree
from turnkeeper.host.pool import local_runtime
from turnkeeper.runtime.context import open_storage
from turnkeeper.sandbox.gateway.control import stop_gateway
from turnkeeper.settings import Settings

# Told of each trial, and whether it is from an earlier run.
Listener = Callable[[Trial, bool], None]


def run(plan: Plan, listener: Listener = lambda trial, resumed: None) -> Report:
    """Run a plan, and return its report.

    After Ctrl-C or SIGTERM, the report has the trials that had ended, and is not `complete`.
    """
    with open_results(plan) as results:
        for trial in results.trials.values():
            listener(trial, True)
        # Named after the run's folder, so that the next run finds the processes of one that was killed.
        parent = platformdirs.user_cache_path("turnkeeper").resolve() / "evals"
        scratch = parent / digest(str(plan.request.output))[:16]
        _clear(scratch)
        scratch.mkdir(mode=0o700, parents=True)
        remember_run(plan.request.output, scratch)
        try:
            uvloop.run(_run(plan, scratch, results, listener))
        finally:
            _clear(scratch)
        return results.publish()


def _clear(scratch: Path) -> None:
    discard_homes(list(scratch.glob("data/homes/*")))
    stop_gateway(scratch / "data" / "sandboxes")
    remove_tree(scratch)


@asynccontextmanager
async def _open_context(plan: Plan, scratch: Path) -> AsyncIterator[RunContext]:
    settings = Settings(
        home=scratch / "data",
        codex=str(plan.binary),
        strict_config=True,
        hidden=[str(path) for path in find_hidden_paths(plan, scratch.parent)],
        # Each trial's Codex has a token of its own, so none can be started ahead.
        spares=0,
        max_awake=plan.request.jobs,
    )
    async with AsyncExitStack() as stack:
        live = LiveModel(plan.provider) if plan.provider else None
        if live:
            await stack.enter_async_context(live.client)
        loopback = await stack.enter_async_context(serve_loopback())
        if plan.agent:
            agents = point_at_proxy(plan.agent, loopback.url, TOKEN_VARIABLE)
            settings = msgspec.structs.replace(settings, agents=agents)
        rt, _ = await stack.enter_async_context(local_runtime(stack.enter_context(open_storage(settings))))
        yield RunContext(plan, rt, loopback, live, scratch / "trials")


async def _run(plan: Plan, scratch: Path, results: Results, listener: Listener) -> None:
    waiting = iter([attempt for attempt in plan.attempts if attempt.id not in results.trials])
    async with _open_context(plan, scratch) as context, asyncio.TaskGroup() as tasks:
        crew = _TrialQueue(context, waiting, results, listener)
        workers = [tasks.create_task(crew.work()) for _ in range(plan.request.jobs)]
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, _cancel, workers)


def _cancel(workers: list[asyncio.Task[None]]) -> None:
    for worker in workers:
        worker.cancel()


class _TrialQueue:
    def __init__(
        self, context: RunContext, waiting: Iterator[Attempt], results: Results, listener: Listener
    ) -> None:
        self._context = context
        self._waiting = waiting
        self._results = results
        self._listener = listener
        self._limits: dict[str, Trial | None] = {}

    async def work(self) -> None:
        for attempt in self._waiting:
            trial = await self._check_blocked(attempt) or await run_trial(self._context, attempt)
            await asyncio.to_thread(self._results.add, trial)
            self._listener(trial, False)

    async def _check_blocked(self, attempt: Attempt) -> Trial | None:
        """Return a blocked trial if Codex cannot run the scenario.

        Found with the good script, so it costs no model call, and no model can feign it.
        """
        script = attempt.case.scenario.scripts.get(attempt.script or "")
        # A bad script shows that the checks catch it, which they must whatever Codex can do.
        plan = self._context.plan
        if plan.request.probe or plan.agent or (script and script.fails_with):
            return None
        if attempt.case.name not in self._limits:
            self._limits[attempt.case.name] = await find_limit(self._context, attempt)
        found = self._limits[attempt.case.name]
        return found and msgspec.structs.replace(
            found, id=attempt.id, script=attempt.script, repeat=attempt.repeat
        )
