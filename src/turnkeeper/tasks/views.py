"""A stored task, as the API shows it."""

from turnkeeper.api.events import format_timestamp
from turnkeeper.api.pull_requests import PullRequest
from turnkeeper.api.sessions import Usage, text_of
from turnkeeper.api.tasks import Attempt, Candidate, DiffStat, Task
from turnkeeper.tasks.candidates import name_agent
from turnkeeper.tasks.pulls.record import PullRecord
from turnkeeper.tasks.record import CandidateRecord, TaskRecord


def to_api_task(task: TaskRecord) -> Task:
    request = task.request
    delivered = task.winner if task.phase == "ended" else None
    candidates = [_to_api_candidate(task, candidate) for candidate in task.candidates]
    return Task(
        id=task.id,
        name=task.name,
        owner=task.owner,
        batch=request.batch,
        trigger=task.trigger,
        status=task.status,
        reason=task.reason,
        warnings=[*task.warnings, *filter(None, [task.branch_warning])],
        workspace=request.repository or request.workspace or "",
        repository=request.repository,
        input=text_of(request.input),
        check=request.check,
        baseline=task.baseline,
        branch=task.branch,
        base=task.candidates[(task.chosen or 1) - 1].base,
        commit=delivered.commit if delivered else None,
        changes=delivered.changes if delivered else DiffStat(),
        attempts=[attempt for candidate in task.candidates for attempt in _list_attempts(candidate)],
        candidates=candidates,
        chosen=task.chosen,
        usage=sum((candidate.usage for candidate in candidates), Usage()),
        landed_on=task.landed_on if task.has_landed else None,
        needs_review=task.needs_review,
        pull_request=_to_api_pull_request(task.pull),
        pull_request_error=(task.pull.error or task.pull.watch_error) if task.pull else None,
        created_at=format_timestamp(task.created_at),
        started_at=format_timestamp(task.started_at) if task.started_at else None,
        ended_at=format_timestamp(task.ended_at) if delivered and task.ended_at else None,
    )


def _to_api_pull_request(pull: PullRecord | None) -> PullRequest | None:
    if not (pull and pull.opened and pull.pushed):
        return None
    return PullRequest(
        url=pull.opened.url,
        number=pull.opened.number,
        state=pull.opened.state,
        draft=pull.opened.draft,
        commit=pull.pushed,
        rounds=pull.rounds,
        rounds_left=pull.rounds_left if pull.watched_on else 0,
    )


def _to_api_candidate(task: TaskRecord, candidate: CandidateRecord) -> Candidate:
    return Candidate(
        number=candidate.number,
        agent=name_agent(task.request, candidate.number),
        session_id=candidate.session_id if candidate.has_session else None,
        status="queued" if task.queued and candidate.step != "done" else candidate.status,
        reason=candidate.reason,
        commit=candidate.commit,
        changes=candidate.changes,
        usage=sum((attempt.usage for attempt in candidate.attempts), Usage()),
    )


def _list_attempts(candidate: CandidateRecord) -> list[Attempt]:
    begun = (attempt for attempt in candidate.attempts if attempt.has_begun)
    return [
        Attempt(
            candidate=candidate.number,
            number=number,
            session_id=candidate.session_id,
            turn_id=attempt.turn_id,
            outcome=attempt.outcome,
            reason=attempt.reason,
            commit=attempt.commit,
            check=attempt.check,
            usage=attempt.usage,
        )
        for number, attempt in enumerate(begun, 1)
    ]
