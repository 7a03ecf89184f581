"""What is done in each phase of a task and each step of a candidate. `record.py` has the order.

A step does its work, and only then changes the record. It may be cut short anywhere, and run again.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from turnkeeper.api.errors import StoreError, TurnkeeperError, is_disk_full
from turnkeeper.api.tasks import CheckRun, DiffStat
from turnkeeper.formatting import format_duration
from turnkeeper.journal import decisions as d
from turnkeeper.redaction import error_excerpt
from turnkeeper.runtime.leases import hold_session, wait_until
from turnkeeper.sessions import lifecycle, turns
from turnkeeper.sessions.repositories import record_change
from turnkeeper.tasks.branches import Branch
from turnkeeper.tasks.checks import remove_checkout, run_baseline, run_check
from turnkeeper.tasks.commits import Committer
from turnkeeper.tasks.inspection import Work
from turnkeeper.tasks.prompts import write_commit_message
from turnkeeper.tasks.pulls.fetching import fetch_others_commits
from turnkeeper.tasks.pulls.publishing import publish
from turnkeeper.tasks.record import CandidateRecord, Phase, Step
from turnkeeper.tasks.run import TaskRun
from turnkeeper.tasks.store import Superseded
from turnkeeper.tasks.turns import take_turn
from turnkeeper.tasks.workspaces import ensure_session, find_session, open_repository
from turnkeeper.workspace.executor import finish_in_thread
from turnkeeper.workspace.git import Git

log = logging.getLogger(__name__)

# The shell's codes for a command that it cannot execute, or cannot find.
_NOT_RUN = (126, 127)
_COULD_NOT_RUN = "The check could not run."
_PAUSES_SECONDS = (1, 4, 15)
_BUSY_SECONDS = 1


async def drive(run: TaskRun) -> None:
    """Take a task to its end. Raises for a fault that may pass, and the task is then driven again."""
    task = run.task
    await _try_step(run, task.unfinished, run.unseal)
    while task.phase != "ended":
        task.phase = await _PHASES[task.phase](run)
        await run.save()


async def _prepare(run: TaskRun) -> Phase:
    async def make_sessions() -> None:
        for candidate in run.task.unfinished:
            if not candidate.has_session:
                await ensure_session(run, candidate)
                candidate.has_session = True

    await _try_step(run, run.task.unfinished, make_sessions)
    return "baseline"


async def _check_baseline(run: TaskRun) -> Phase:
    task = run.task

    async def check_base() -> None:
        first = task.unfinished[0]
        task.baseline = await run_baseline(run, first)

    if run.request.check and task.unfinished and task.baseline is None:
        await _try_step(run, task.unfinished, check_base, _COULD_NOT_RUN)
    return "work"


async def _work(run: TaskRun) -> Phase:
    async def advance(candidate: CandidateRecord) -> None:
        while candidate.step != "done":
            preface = _COULD_NOT_RUN if candidate.step == "check" else candidate.attempt.cut_short or ""
            await _try_step(run, [candidate], partial(_STEPS[candidate.step], run, candidate), preface)
            await run.save()

    async with asyncio.TaskGroup() as group:
        for candidate in run.task.unfinished:
            group.create_task(advance(candidate))
    return "deliver"


async def _cancel(run: TaskRun) -> Phase:
    reason = run.task.pull.cancelled_because if run.task.pull else None
    for candidate in run.task.unfinished:
        if session := await find_session(run.rt, candidate.session_id):
            if session.state.current_turn_id:
                await turns.interrupt(run.rt, session)
            session = await wait_until(run.rt, session.id, lambda state: not state.current_turn_id)
            await lifecycle.sleep(run.rt, session)
            candidate.has_session = True
            candidate.count_usage(session.state.usage)
        await remove_checkout(run, candidate)
        candidate.end_attempt("cancelled", reason or "The task was cancelled.")
    return "deliver"


async def _deliver(run: TaskRun) -> Phase:
    task = run.task
    winner = task.winner
    if task.git_dir and (winner.commit or task.branch_tip):
        tip = winner.commit or winner.base
        try:
            held = await finish_in_thread(Branch(task.git_dir, task.branch).move, task.branch_tip, tip)
        except TurnkeeperError as error:
            held = f"The branch {task.branch} cannot be written ({error.problem.detail})"
        again = f"turnkeeper task choose {task.name} {winner.number}"
        task.branch_warning = held and f"{held}, so it lacks the commit {tip[:12]}. `{again}` tries again."
        task.branch_tip = task.branch_tip if held else tip
    task.chosen = winner.number
    task.ended_at = time.time()
    return "publish" if task.pull else "ended"


async def _rebase(run: TaskRun, candidate: CandidateRecord) -> None:
    assert candidate.new_base
    onto = candidate.new_parent or candidate.new_base
    pull = run.task.pull if candidate.new_parent else None
    async with _holding_files(run, candidate, "Moved the task's work onto a new base.") as committer:
        git = committer.repository.git()
        old_base = (pull and pull.pushed) or await finish_in_thread(_find_old_base, git, candidate)
        conflicts = await committer.rebase(old_base, onto, len(candidate.attempts))
    attempt = candidate.attempt
    attempt.conflicts = conflicts
    candidate.base = candidate.new_base
    candidate.parent = onto
    candidate.new_base = candidate.new_parent = None
    if pull:
        pull.pushed = pull.adopted = onto
    if conflicts or attempt.message_key:
        candidate.step = "turn"
    else:
        # The agent is asked only if the check now fails, and then has all its attempts.
        attempt.ready_at = time.time()
        candidate.max_attempts += 1
        candidate.step = "commit"


def _find_old_base(git: Git, candidate: CandidateRecord) -> str:
    """Return where the work that the new base lacks begins. A commit that has landed must not come again."""
    assert candidate.new_base
    unlanded = git.text("rev-list", candidate.parent, f"^{candidate.new_base}", "--").split()
    delivered = git.text("rev-list", candidate.parent, f"^{candidate.base}", "--").split()
    return next((commit for commit in delivered if commit not in unlanded), candidate.base)


async def _commit(run: TaskRun, candidate: CandidateRecord) -> None:
    attempt = candidate.attempt
    follows_delivery = candidate.parent != candidate.base
    asked = await run.read_message(candidate.counted[0]) if follows_delivery else None
    message = run.redactor.text(write_commit_message(run.task, candidate, asked))
    # Markers stay in the files through a retry, so earlier attempts' conflicts count too.
    conflicts = sorted({path for each in candidate.attempts for path in each.conflicts or ()})
    async with _holding_files(run, candidate, "Took the task's work to commit it.") as committer:
        # A worktree's commit gets its branch only when it is delivered.
        await committer.commit(candidate.parent, message, None if run.task.git_dir else run.task.branch)
        git = committer.repository.git()
        work = await finish_in_thread(Work.at_head, git, candidate.base, candidate.parent)
        # What leads up to the parent has been judged already, or is a person's work.
        added = replace(work, base=candidate.parent)
        refusal = await finish_in_thread(
            added.explain_refusal, run.request.protect, run.task.prefix, conflicts, run.redactor
        )
        if refusal:
            await committer.take_back(candidate.parent)
        changes = await finish_in_thread(work.measure)
    attempt.tree = work.tree
    if attempt.cut_short:
        reason = attempt.cut_short
        if refusal:
            reason += f" Its unfinished work was not committed. {run.redactor.text(refusal)}"
        elif work.commit != candidate.parent:
            attempt.commit = work.commit
            attempt.changes = changes
            reason += " Its unfinished work is committed, unchecked."
        candidate.end_attempt("error", reason)
    elif refusal:
        candidate.end_attempt("refused", run.redactor.text(refusal))
    elif changes == DiffStat():
        reason = (
            "The agent changed nothing." if attempt.turn_id else "Its new base has all its changes already."
        )
        candidate.end_attempt("unchanged", reason)
    else:
        attempt.commit = work.commit
        attempt.changes = changes
        candidate.step = "check"


async def _check(run: TaskRun, candidate: CandidateRecord) -> None:
    attempt = candidate.attempt
    assert attempt.commit
    if run.request.check is None:
        candidate.end_attempt("unchecked", "The work is committed. The task has no check.")
        return
    attempt.check = check = await run_check(run, candidate, attempt.commit)
    before = run.task.baseline
    if check.exit_code == 0:
        candidate.end_attempt("passed", _explain_pass(candidate, before))
    elif _did_not_start(check) and (before is None or _did_not_start(before)):
        candidate.end_attempt("error", f"{_COULD_NOT_RUN} {error_excerpt(check.output)}")
    elif check.exit_code is None:
        limit = format_duration(run.request.check_timeout)
        candidate.end_attempt("failed", f"The check was stopped after {limit}.")
    else:
        candidate.end_attempt("failed", f"The check exited with {check.exit_code}.")


_PHASES: dict[Phase, Callable[[TaskRun], Awaitable[Phase]]] = {
    "prepare": _prepare,
    "baseline": _check_baseline,
    "work": _work,
    "cancel": _cancel,
    "deliver": _deliver,
    "publish": publish,
}
_STEPS: dict[Step, Callable[[TaskRun, CandidateRecord], Awaitable[None]]] = {
    "fetch": fetch_others_commits,
    "rebase": _rebase,
    "turn": take_turn,
    "commit": _commit,
    "check": _check,
}


def _explain_pass(candidate: CandidateRecord, before: CheckRun | None) -> str:
    if any(attempt.conflicts is not None for attempt in candidate.attempts):
        # `before` is of the old base, and says nothing of this one.
        return "The check passed, with the work on its new base."
    if before and before.exit_code == 0:
        return "The check passed, as it did before the work."
    return "The check passed, and had failed before the work."


def _did_not_start(check: CheckRun) -> bool:
    return check.exit_code in _NOT_RUN


@asynccontextmanager
async def _holding_files(run: TaskRun, candidate: CandidateRecord, change: str) -> AsyncIterator[Committer]:
    """Have a session's files to ourselves, and journal the change. Sleep ends its background commands."""
    rt = run.rt
    session = await lifecycle.sleep(rt, await rt.queries.session(candidate.session_id))
    async with hold_session(rt, session.id, "its task"), rt.clones.opened(session, changing=True):
        # A driver that has been replaced finds out here, before it can touch the files.
        await run.save()
        repository = await finish_in_thread(open_repository, run, session)
        moment = candidate.attempt.ready_at or time.time()
        yield Committer(rt.settings, session.id, repository, run.options, run.task.author, moment)
        await record_change(rt, session, d.notice("task_commit", change), finish=lambda: None)


async def _try_step(
    run: TaskRun, candidates: list[CandidateRecord], step: Callable[[], Awaitable[None]], preface: str = ""
) -> None:
    """Run a step, and again while its fault may pass. If it fails for good, end these candidates."""
    pauses = list(_PAUSES_SECONDS)
    while True:
        try:
            return await step()
        except (Superseded, StoreError):
            raise
        except TurnkeeperError as error:
            if error.code == "session_busy":
                # A person is using the session, or a dead driver's lease has yet to run out.
                await asyncio.sleep(_BUSY_SECONDS)
                continue
            if pauses and error.problem.retryable:
                await asyncio.sleep(pauses.pop(0))
                continue
            cause = f"{error.problem.title} ({error.code}). {error.problem.detail}"
        except Exception as error:
            if is_disk_full(error):
                raise
            log.exception("a step of the task %s failed", run.task.id)
            cause = f"{type(error).__name__}: {error}"
        for candidate in candidates:
            candidate.end_attempt("error", run.redactor.text(f"{preface} {cause}".strip()))
        return None
