"""Deals with a schedule whose time has come."""

import time
from contextlib import suppress
from functools import partial

from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.triggers.record import TriggerState
from turnkeeper.triggers.starting import Starter, TriggerChanged
from turnkeeper.triggers.store import Cause, LockedTrigger, TriggerStore

# A laptop that wakes to a due time may have no network yet.
RETRY_SECONDS = 20
PATIENCE_SECONDS = 600


async def run_due_time(starter: Starter, state: TriggerState) -> None:
    """Start one run, or skip it, and move on to the next time after now. So missed times give one run."""
    store = TriggerStore(starter.rt)
    record = state.record

    def advance(trigger: LockedTrigger) -> None:
        if trigger.record.due_at != record.due_at:
            raise TriggerChanged
        trigger.record.due_at = record.find_next_time(max(time.time(), record.due_at))
        trigger.record.clear_fault()

    def skip(trigger: LockedTrigger) -> None:
        advance(trigger)
        if not state.paused_because:
            last = state.unfinished[0]
            # The key gives one line of history to all the times that a task outlasts.
            cause = Cause("schedule", f"during/{last.id}")
            trigger.add_note(cause, "skipped", f"The task {last.task_name} had not ended.")

    def admit(trigger: LockedTrigger) -> None:
        current = trigger.read_state()
        if current.paused_because or current.unfinished:
            raise TriggerChanged
        advance(trigger)

    def fail(trigger: LockedTrigger, error: TurnkeeperError) -> None:
        advance(trigger)
        since = record.faulty_since or time.time()
        retry_at = time.time() + RETRY_SECONDS
        if error.problem.retryable and retry_at < min(since + PATIENCE_SECONDS, trigger.record.due_at):
            trigger.record.due_at = retry_at
            trigger.record.fault = starter.describe(error)
            trigger.record.faulty_since = since
        else:
            trigger.add_note(Cause("schedule"), "error", starter.describe(error))

    with suppress(TriggerChanged):
        if state.paused_because or state.unfinished:
            await store.change(record.id, skip)
            return
        try:
            await starter.start(state, await starter.read_task(record), Cause("schedule"), admit)
        except StoreError:
            raise
        except TurnkeeperError as error:
            await store.change(record.id, partial(fail, error=error))
