"""Runs a task's check on a commit, in a checkout and a sandbox that the agent has never touched."""

import hashlib
import time

import msgspec

from turnkeeper.api.tasks import CheckRun
from turnkeeper.codex.launch import plan_launch
from turnkeeper.files import remove_tree
from turnkeeper.runtime.commands import run_sandboxed
from turnkeeper.tasks.record import CandidateRecord
from turnkeeper.tasks.run import Baseline, TaskRun
from turnkeeper.tasks.workspaces import Checkout, check_out, copy_clone
from turnkeeper.workspace.executor import finish_in_thread


async def run_baseline(run: TaskRun, candidate: CandidateRecord) -> CheckRun:
    """Run the check before the work, unless the same one ran for the task's batch while the task waited."""
    request = run.request
    if request.batch is None or candidate.attempts[0].turn_id:
        return await run_check(run, candidate, candidate.base)
    inputs = (run.task.owner, candidate.base, msgspec.structs.replace(request, input="", name=None))
    key = hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()
    shared = run.baselines.setdefault(key, Baseline())
    async with shared.lock:
        if shared.result is None or shared.started_at < run.task.created_at:
            started_at = time.time()
            shared.result = await run_check(run, candidate, candidate.base)
            shared.started_at = started_at
        return shared.result


async def run_check(run: TaskRun, candidate: CandidateRecord, commit: str) -> CheckRun:
    """Run the check. Raises if it cannot be run."""
    assert run.request.check
    settings = run.rt.settings
    id = _name_folder(candidate)
    # The lock keeps a cluster's sweep away from the folder.
    async with run.rt.clones.lock(id):
        # A crash may have left one.
        await remove_checkout(run, candidate)
        try:
            checkout = await _prepare(run, candidate, id, commit)
            launch = await finish_in_thread(
                lambda: plan_launch(settings, id, checkout.workspace, run.options, needs_model=False)
            )
            started = time.monotonic()
            done = await run_sandboxed(settings, launch, run.request.check, run.request.check_timeout)
            seconds = round(time.monotonic() - started, 3)
        finally:
            await remove_checkout(run, candidate)
    return CheckRun(done.exit_code, run.redactor.text(done.tail), seconds)


async def _prepare(run: TaskRun, candidate: CandidateRecord, id: str, commit: str) -> Checkout:
    """Check the commit out. Files are copied into the base, where no link of the agent's can misdirect them.

    The set-up has the network, so it runs the agent's code only if the agent has the network too.
    """
    request = run.request
    first = candidate.base if request.copy or request.setup else commit
    if request.repository:
        checkout = await copy_clone(run, id, await run.rt.queries.session(candidate.session_id), first)
    else:
        checkout = await check_out(run, id, first, for_session=False)
    if not run.options.network:
        await checkout.set_up()
    if request.copy or request.setup:
        await checkout.switch(commit)
    if run.options.network:
        await checkout.set_up()
    return checkout


async def remove_checkout(run: TaskRun, candidate: CandidateRecord) -> None:
    await finish_in_thread(remove_tree, run.rt.settings.session_folder(_name_folder(candidate)))


def _name_folder(candidate: CandidateRecord) -> str:
    """Name a check's folder. It lies among the sessions', since its sandbox is built as theirs are."""
    return f"check_{candidate.session_id}"
