"""An attempt's turn: sends it, waits for it, and follows it up after a fault that may pass."""

import asyncio
import time
from datetime import datetime
from itertools import pairwise

from turnkeeper.api.errors import Problem, suppress_codes
from turnkeeper.api.events import Event, is_in_feed
from turnkeeper.api.sessions import Approval, NewTurn, Turn, Verdict
from turnkeeper.formatting import format_duration
from turnkeeper.journal.state import State
from turnkeeper.runtime.reading import wait_for_state
from turnkeeper.sessions import turns
from turnkeeper.tasks.candidates import name_agent
from turnkeeper.tasks.prompts import write_prompt
from turnkeeper.tasks.record import CandidateRecord, TaskRecord
from turnkeeper.tasks.run import TaskRun

# The pauses double up to the longest, so these faults span about 45 minutes.
MAX_FAULTS = 12
MAX_PAUSE_SECONDS = 600
# After these, the files are sound and another turn can go on from them.
_LOST = ("codex_died", "agent_died", "worker_lost", "idle_timeout")
_NEED_NEW_THREAD = ("context_full", "thread_lost", "thread_stuck")
_OUT_OF_TIME = "hard_timeout"
_WORK_BEGINS = ("turn.started", "limit.reset")
_MAX_REPORTED_HOSTS = 10
_STOPPED = ("turn_interrupted", "turn_cancelled")


async def take_turn(run: TaskRun, candidate: CandidateRecord) -> None:
    attempt = candidate.attempt
    await asyncio.sleep(attempt.resume_at - time.time())
    seconds, tokens = _compute_allowance(run, candidate)
    if seconds <= 0 or tokens <= 0:
        spent = "time" if seconds <= 0 else "tokens"
        candidate.cut_attempt_short(f"The task has used up its {spent}.")
        return
    request = NewTurn(
        input=write_prompt(run.request, candidate, await run.read_message(attempt)),
        runner=name_agent(run.request, candidate.number),
        on_failure="continue",
        on_limit="wait",
        hard_timeout=seconds,
        token_budget=tokens,
        new_thread=any(code in _NEED_NEW_THREAD for code in attempt.faults[-1:]),
    )
    # All of the request comes from the saved record, so a repeat finds the same turn.
    key = f"{run.task.id}/{len(candidate.attempts)}/{len(attempt.faults)}"
    session = await run.rt.queries.session(candidate.session_id)
    turn = await turns.submit(run.rt, session, request, key=key)
    # The first request may have been cut short between storing the turn and finding it a host.
    await run.rt.placement.ensure_hosted(session.id)
    attempt.turn_id = turn.id
    candidate.waiting_for = None
    await run.save()
    turn = await _wait_for_end(run, candidate, turn)
    events = run.rt.journal.events(session.id, turn.seq)
    notable = [event async for event in events if event.turn_id == turn.id and is_in_feed(event)]
    attempt.seconds += _measure_work(notable)
    _report_hosts(run.task, notable)
    _conclude(candidate, turn)


def _compute_allowance(run: TaskRun, candidate: CandidateRecord) -> tuple[float, int]:
    """Return the seconds and the tokens that the candidate has left."""
    seconds = run.request.timeout - sum(attempt.seconds for attempt in candidate.counted)
    share = (run.task.granted_tokens or run.request.token_budget) // len(run.task.candidates)
    return seconds, share - sum(attempt.usage.total_tokens for attempt in candidate.counted)


async def _wait_for_end(run: TaskRun, candidate: CandidateRecord, turn: Turn) -> Turn:
    """Wait for a turn to end, and meanwhile keep the record of what it waits for."""

    def has_ended(state: State) -> bool:
        return all(other.id != turn.id for other in (*state.queue, state.turn) if other)

    def has_news(state: State) -> bool:
        return has_ended(state) or _describe_wait(state) != candidate.waiting_for

    while not has_ended(state := await wait_for_state(run.rt, turn.session_id, has_news, 3600)):
        if hosts := [each for each in state.pending_approvals if each.kind == "network"]:
            await _deny(run, hosts[0])
        elif has_news(state):
            candidate.waiting_for = _describe_wait(state)
            await run.save()
    return await run.rt.queries.turn(turn.session_id, turn.id)


async def _deny(run: TaskRun, approval: Approval) -> None:
    """Refuse a host at once, since nobody is there to ask."""
    session = await run.rt.queries.session(approval.session_id)
    with suppress_codes("approval_not_found"):
        await turns.answer(run.rt, session, approval.id, Verdict(decision="deny", by="task"))


def _report_hosts(task: TaskRecord, events: list[Event]) -> None:
    hosts = {event.data.get("host") for event in events if event.type == "approval.requested"}
    for host in sorted(filter(None, hosts))[:_MAX_REPORTED_HOSTS]:
        warning = f"A command tried to reach {host}. A task may only with `--allow-host {host}`."
        if warning not in task.warnings:
            task.warnings.append(warning)


def _describe_wait(state: State) -> str | None:
    if state.turn and state.turn.paused:
        return f"Waiting for the usage limit to reset, at {state.turn.paused.resets_at}."
    if state.pending_approvals:
        approval = state.pending_approvals[0]
        return f"Waiting for a person's answer to {approval.id}: {approval.summary}"
    return None


def _conclude(candidate: CandidateRecord, turn: Turn) -> None:
    attempt = candidate.attempt
    attempt.usage += turn.usage
    candidate.waiting_for = None
    error = turn.error
    faults = sum(code != _OUT_OF_TIME for code in attempt.faults)
    if error is None:
        attempt.reply = turn.reply or ""
        attempt.ready_at = time.time()
        candidate.step = "commit"
    elif error.code in _STOPPED:
        candidate.end_attempt("cancelled", f"Its turn was interrupted. {error.detail}")
    elif error.code == _OUT_OF_TIME:
        # A turn's limit also counts its wait for a usage limit, so the task may have time left.
        attempt.faults.append(error.code)
    elif _may_pass(error) and faults < MAX_FAULTS:
        pause = min(2**faults, MAX_PAUSE_SECONDS)
        attempt.faults.append(error.code)
        attempt.resume_at = time.time() + pause
        candidate.waiting_for = f"{error.title} ({error.code}). Trying again in {format_duration(pause)}."
    elif error.code == "resource_limit":
        # Its files may be what filled the disk, so they are not copied into a commit.
        candidate.end_attempt("error", _describe_error(error))
    else:
        candidate.cut_attempt_short(_describe_error(error))


def _describe_error(error: Problem) -> str:
    return f"{error.title} ({error.code}). {error.detail}"


def _may_pass(error: Problem) -> bool:
    return error.retryable or error.code in (*_LOST, *_NEED_NEW_THREAD)


def _measure_work(events: list[Event]) -> float:
    """Return the seconds that a turn ran for, less its waits for a usage limit."""
    edges = [event for event in events if event.type in (*_WORK_BEGINS, "limit.reached", "turn.ended")]
    return sum(
        (datetime.fromisoformat(end.time) - datetime.fromisoformat(start.time)).total_seconds()
        for start, end in pairwise(edges)
        if start.type in _WORK_BEGINS
    )
