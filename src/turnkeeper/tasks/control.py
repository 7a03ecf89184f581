"""What callers may ask of a task that exists. Each changes its record, and the driver does the rest."""

import time
from collections.abc import Callable

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options, merge_options
from turnkeeper.api.tasks import SUCCESSFUL, Retry
from turnkeeper.ids import new_id
from turnkeeper.runtime.context import Runtime
from turnkeeper.sessions import lifecycle
from turnkeeper.sessions.validation import check_input, invalid
from turnkeeper.tasks.branches import Branch
from turnkeeper.tasks.creation import discard_sealed
from turnkeeper.tasks.record import AttemptRecord, CandidateRecord, TaskRecord
from turnkeeper.tasks.run import read_request
from turnkeeper.tasks.store import POLL_SECONDS, TaskStore
from turnkeeper.tasks.workspaces import find_session
from turnkeeper.workspace.executor import in_thread


async def wait(rt: Runtime, task: TaskRecord, seconds: float) -> TaskRecord:
    """Return the task once it has ended, or when the time is up or the server leaves."""
    changes = rt.journal.changes
    deadline = time.monotonic() + seconds
    pause = POLL_SECONDS if rt.settings.temporal else rt.settings.heartbeat
    with changes.watch(task.id) as watch:
        while seconds:
            watch.take()
            task = await TaskStore(rt).get(task.id)
            left = deadline - time.monotonic()
            if task.phase == "ended" or changes.closed or left <= 0:
                break
            await watch.wait(min(left, pause))
    if changes.closed and task.phase != "ended" and rt.settings.stop_marker.exists():
        # A caller that asked again would start a new server.
        raise TurnkeeperError.of("server_stopped", f"The server was stopped before {task.name} ended.")
    return task


async def cancel(rt: Runtime, task: TaskRecord, *, because: str | None = None) -> TaskRecord:
    """Stop a task, and deliver what it has committed so far. One that has ended stays as it is.

    Its pull request is left open, and no longer followed. `because` is what happened on the forge.
    """

    def edit(task: TaskRecord) -> None:
        if task.pull:
            task.pull.stopped = True
            task.pull.cancelled_because = because
        if task.phase != "ended":
            task.phase = "cancel"
            # It takes no place in its batch.
            task.queued = False

    return await _change_and_wait(rt, task, edit)


async def choose(rt: Runtime, task: TaskRecord, number: int) -> TaskRecord:
    """Deliver another candidate's work. The task takes that candidate's status."""

    def edit(task: TaskRecord) -> None:
        require_ended(task)
        if number > len(task.candidates):
            raise invalid(f"The task {task.name} has no candidate {number}.")
        if task.candidates[number - 1].commit is None:
            raise invalid(f"Candidate {number} of the task {task.name} has no commit.")
        task.chosen = number
        task.phase = "deliver"

    return await _change_and_wait(rt, task, edit)


async def dismiss(rt: Runtime, task: TaskRecord) -> TaskRecord:
    """Take an ended task out of the inbox, until it has a new result."""

    def edit(task: TaskRecord) -> None:
        require_ended(task)
        task.dismissed = task.ended_at

    return await TaskStore(rt).change(task.id, edit)


async def retry(
    rt: Runtime,
    task: TaskRecord,
    new: Retry,
    *,
    key: str | None = None,
    base: str | None = None,
    begin_round: Callable[[TaskRecord], None] | None = None,
) -> TaskRecord:
    """Send an ended task back to its agent, in the same thread and with its caps renewed.

    With `base`, a commit of the user's repository, the work is first moved onto that and checked again.
    The agent is then asked only for a conflict, a failure or a message.

    `begin_round` edits the record in the same write, and raises to refuse. No person has asked for a round,
    so it keeps to the budget of the task's trigger.
    """
    if key and key == task.retry_key:
        return task
    require_ended(task)
    if base and task.git_dir is None:
        raise invalid(f"The task {task.name} works in a clone, so it cannot move to a new base.")
    for candidate in _list_resumed(task):
        if candidate.has_session:
            await rt.queries.session(candidate.session_id)
    vault = rt.secret_store.vault
    message_key = None
    if new.input is not None:
        check_input(new.input)
        message_key = new_id("message")
        await vault.put(task.id, message_key, new.input.encode())
    request = task.request
    request_key = task.request_key
    if new.check:
        whole = msgspec.structs.replace(await read_request(rt, task), check=new.check)
        redactor = rt.secret_store.redactor(merge_options(Options(), whole.options))
        request = msgspec.structs.replace(request, check=redactor.text(new.check))
        request_key = new_id("request")
        await vault.put(task.id, request_key, msgspec.json.encode(whole))

    def edit(task: TaskRecord) -> None:
        require_ended(task)
        if begin_round:
            begin_round(task)
        if task.pull:
            task.pull.stopped = False
        resumed = _list_resumed(task)
        for candidate in resumed:
            candidate.max_attempts = new.attempts or request.attempts
            _resume(candidate, message_key, base, check_first=bool(new.check))
            if task.pull and task.pull.is_open and (candidate.step == "turn" or candidate.new_parent):
                candidate.step = "fetch"
        for other in task.candidates:
            if new.check and other.status in SUCCESSFUL:
                # It can still be chosen, so it needs the new check's verdict. It gets no turn.
                other.max_attempts = 1
                _resume(other, None, None, check_first=True)
        task.chosen = task.chosen if len(resumed) == 1 else None
        task.request = request
        task.request_key = request_key
        task.retry_key = key
        task.baseline = None if new.check else task.baseline
        task.phase = "prepare"
        task.queued = True
        task.ended_at = None

    return await TaskStore(rt).reopen(task.id, edit, within_budget=begin_round is not None)


def _list_resumed(task: TaskRecord) -> list[CandidateRecord]:
    """Return the delivered candidate, or all of them if none has delivered anything."""
    return [task.winner] if task.winner.commit or (task.pull and task.pull.opened) else task.candidates


def _resume(
    candidate: CandidateRecord, message_key: str | None, base: str | None, *, check_first: bool
) -> None:
    last = candidate.attempt
    only_check = last.commit and (check_first or last.outcome in ("error", "cancelled"))
    if only_check and not (message_key or base or last.cut_short):
        # The agent has done its part. What is missing is a verdict.
        candidate.first_counted = len(candidate.attempts) - 1
        last.check = last.outcome = last.reason = None
        candidate.step = "check"
        return
    if candidate.status in SUCCESSFUL and candidate.commit:
        candidate.parent = candidate.commit
    candidate.first_counted = len(candidate.attempts)
    candidate.attempts.append(AttemptRecord(message_key=message_key))
    if base:
        candidate.new_base = base
        candidate.new_parent = None
    candidate.step = "rebase" if candidate.new_base else "turn"


async def remove(
    rt: Runtime, task: TaskRecord, *, force: bool = False, purge: bool = False, operation: str = "rm"
) -> None:
    """Delete a task and its sessions, whose files go to the trash. A branch that is not merged stays.

    Without `force` it refuses a task that has not ended, or whose delivered session has unsaved work.
    """
    if force:
        task = await cancel(rt, task)
    require_ended(task)
    others = [candidate for candidate in task.candidates if candidate is not task.winner]
    # The winner comes first, so that a refusal leaves everything.
    for candidate in (task.winner, *others):
        if session := await find_session(rt, candidate.session_id):
            is_forced = force or candidate is not task.winner
            await lifecycle.remove(rt, session, force=is_forced, purge=purge, operation=operation)
    if task.git_dir and task.branch_tip:
        await in_thread(Branch(task.git_dir, task.branch).delete_if_merged)
    await TaskStore(rt).remove(task.id, require_ended)
    await discard_sealed(rt, task.id)


def require_ended(task: TaskRecord) -> None:
    if task.phase != "ended":
        raise TurnkeeperError.of("task_busy", f"The task {task.name} is {task.status}.")


async def _change_and_wait(rt: Runtime, task: TaskRecord, edit: Callable[[TaskRecord], None]) -> TaskRecord:
    return await wait(rt, await TaskStore(rt).change(task.id, edit), rt.settings.request_timeout)
