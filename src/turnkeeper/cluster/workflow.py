"""The workflow that keeps one awake session on some worker. Turns never pass through it.

It offers the session to its last worker and then to a shared queue, and holds one heartbeating activity on
the worker that answers. After `failover_after` with no heartbeat, the last worker gets a third of that time
(2 s at least) to show that it was Temporal that failed. A worker that has lost PostgreSQL gets the same time,
counted from when another worker reaches it. A frozen worker's open polls still take tasks, so replacing it
can take a few such waits more.

Running workflows are replayed against this code: a change to its steps needs `workflow.patched`.
"""

import contextlib
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

SHARED_QUEUE = "turnkeeper"
VOLUNTEER = "volunteer"
HOST = "host"
REACH_DATABASE = "reach_database"

# A frozen worker's open polls still take tasks. So a worker is first found by a task that must be
# answered at once, and only then given the one whose timeout is long.
PROMPTLY = timedelta(seconds=2)
# Temporal wants a limit; the heartbeat is the real one.
FOR_EVER = timedelta(days=3650)

_ASK_AGAIN = RetryPolicy(initial_interval=timedelta(milliseconds=100), maximum_interval=PROMPTLY)

# Why an activity ended: the session needs no host, its worker wants it again, gives it up, or has lost
# the database.
HostOutcome = Literal["asleep", "kept", "released", "cut_off"]


@dataclass(frozen=True)
class Plan:
    session_id: str
    last_worker: str | None
    failover_after: float
    # It is known to have no Codex, so its last worker is not worth waiting for.
    asleep: bool = False


def queue_of(worker: str) -> str:
    return f"{SHARED_QUEUE}/{worker}"


def grace_period(failover_after: float) -> timedelta:
    """Return how long a worker that seems lost gets to show that it was Temporal, or the network."""
    return max(timedelta(seconds=failover_after / 3), PROMPTLY)


@workflow.defn(name="turnkeeper.session", sandboxed=False)
class SessionWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        """Note that a turn was queued, perhaps just after the host found nothing to do."""
        self._woken = True

    @workflow.run
    async def run(self, plan: Plan) -> None:
        worker = plan.last_worker
        wait = PROMPTLY if plan.asleep else grace_period(plan.failover_after)
        while not workflow.info().is_continue_as_new_suggested():
            worker = await _find_worker(plan.session_id, worker, wait)
            self._woken = False
            outcome = await _host(plan, worker)
            if outcome == "asleep" and not self._woken:
                return
            wait = grace_period(plan.failover_after)
            if outcome == "kept":
                wait = max(wait, timedelta(seconds=plan.failover_after))
            elif outcome == "released" or (outcome == "cut_off" and await _is_only_one_cut_off(worker, wait)):
                worker = None
        workflow.continue_as_new(Plan(plan.session_id, worker, plan.failover_after))


async def _ask(activity: str, queue: str, limit: timedelta | None, *arguments: str) -> str:
    """Ask workers until one agrees.

    A refusal is asked again, perhaps of another worker, until the limit.
    """
    worker: str = await workflow.execute_activity(
        activity,
        args=arguments,
        task_queue=queue,
        schedule_to_close_timeout=limit,
        start_to_close_timeout=PROMPTLY,
        retry_policy=_ASK_AGAIN,
    )
    return worker


async def _find_worker(session_id: str, preferred: str | None, wait: timedelta) -> str:
    if preferred:
        with contextlib.suppress(ActivityError):
            return await _ask(VOLUNTEER, queue_of(preferred), wait, session_id)
    return await _ask(VOLUNTEER, SHARED_QUEUE, None, session_id)


async def _is_only_one_cut_off(worker: str, wait: timedelta) -> bool:
    """Return whether only this worker has lost the database.

    The wait begins only once some worker reaches the database, so that its outage moves no session.
    """
    await _ask(REACH_DATABASE, SHARED_QUEUE, None)
    try:
        await _ask(REACH_DATABASE, queue_of(worker), wait)
    except ActivityError:
        return True
    return False


async def _host(plan: Plan, worker: str) -> HostOutcome | None:
    """Host the session on a worker. None if the worker fell silent or failed."""
    try:
        outcome: HostOutcome = await workflow.execute_activity(
            HOST,
            plan.session_id,
            task_queue=queue_of(worker),
            schedule_to_start_timeout=grace_period(plan.failover_after),
            start_to_close_timeout=FOR_EVER,
            heartbeat_timeout=timedelta(seconds=plan.failover_after),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
    except ActivityError as error:
        # A fault of the worker's own would come again at once.
        if isinstance(error.cause, ApplicationError):
            await workflow.sleep(PROMPTLY)
        return None
    return outcome
