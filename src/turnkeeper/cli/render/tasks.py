"""Tasks, as a person reads them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from turnkeeper.api.tasks import Attempt, CheckRun, DiffStat, Task
from turnkeeper.cli.output import format_table, shorten_to_line
from turnkeeper.formatting import format_duration, pluralize, strip_colour

HEADER = ["TASK", "STATUS", "ATTEMPTS", "LINES", "TOKENS", "TIME", "REASON"]
_SHOWN_LINES = 20

# Gives what to call the session that has this id.
NameSession = Callable[[str], str]


def format_tasks(tasks: Sequence[Task]) -> str:
    rows = [[*cells, shorten_to_line(reason, 70)] for *cells, reason in map(list_cells, tasks)]
    return format_table(HEADER, rows)


def list_cells(task: Task) -> list[str]:
    return [
        task.name,
        task.status,
        str(len(task.attempts)),
        format_changes(task.changes),
        f"{task.usage.total_tokens:,}",
        format_elapsed(task),
        _summarize(task),
    ]


def _summarize(task: Task) -> str:
    if error := task.pull_request_error:
        return f"{error.title} ({error.code})."
    if (pull := task.pull_request) and task.succeeded:
        return f"{pull.url} is {pull.state}."
    return task.reason or ""


def count_statuses(tasks: Sequence[Task]) -> str:
    statuses = Counter(task.status for task in tasks)
    counts = [f"{count} {status}" for status, count in statuses.most_common()]
    tokens = sum(task.usage.total_tokens for task in tasks)
    return f"{pluralize(len(tasks), 'task')}: {', '.join([*counts, pluralize(tokens, 'token')])}."


def find_last_attempt(task: Task) -> Attempt | None:
    """Return the last attempt of the delivered candidate."""
    return next((each for each in reversed(task.attempts) if each.candidate == task.chosen), None)


def format_changes(changes: DiffStat) -> str:
    return f"+{changes.additions} -{changes.deletions}" if changes.files else ""


def format_elapsed(task: Task) -> str:
    return format_duration(measure_elapsed(task)) if task.started_at else ""


def measure_elapsed(task: Task) -> float:
    if task.started_at is None:
        return 0
    end = datetime.fromisoformat(task.ended_at) if task.ended_at else datetime.now(UTC)
    return (end - datetime.fromisoformat(task.started_at)).total_seconds()


def format_result(task: Task, name_session: NameSession = str) -> str:
    """Say how a task stands, and where its work is."""
    lines = [f"{task.name}: {task.status}" + (f". {task.reason}" if task.reason else "")]
    if task.commit and task.chosen:
        size = f"{pluralize(task.changes.files, 'file')}, {format_changes(task.changes)}"
        lines.append(f"  {task.commit[:12]} on {task.branch} ({size})")
        if task.repository:
            session = name_session(task.candidates[task.chosen - 1].session_id or "")
            lines.append(f"  Get it with: turnkeeper bundle {session} -o work.bundle && git pull work.bundle")
    lines += (f"  {line}" for line in describe_pull_request(task))
    return "\n".join(lines)


def describe_pull_request(task: Task) -> Iterator[str]:
    if pull := task.pull_request:
        facts: list[str] = ["draft" if pull.draft and pull.state == "open" else pull.state]
        if pull.rounds:
            facts.append(f"after {pluralize(pull.rounds, 'round')}")
        if pull.state == "open" and not pull.rounds_left:
            facts.append("taking no more rounds")
        yield f"Pull request: {pull.url} ({', '.join(facts)})"
    if error := task.pull_request_error:
        yield f"{error.title} ({error.code}). {error.detail}"
        yield error.hint


def format_details(task: Task) -> str:
    lines = [
        format_result(task),
        *(f"  Note: {warning}" for warning in task.warnings),
        "",
        f"Id:      {task.id}",
        f"Asked:   {shorten_to_line(task.input, 100)}",
        f"In:      {task.workspace}, from {task.base[:12]}",
        f"Check:   {task.check or 'none'}",
        f"Used:    {pluralize(task.usage.total_tokens, 'token')} in {format_elapsed(task) or 'no time'}",
        "",
        *list_progress(task),
    ]
    if len(task.candidates) > 1:
        lines += ["", _format_candidates(task)]
    last = find_last_attempt(task)
    if last and last.check and last.check.exit_code != 0:
        output = strip_colour(last.check.output).splitlines()[-_SHOWN_LINES:]
        lines += ["", "The last check ended with:", *(f"  {line}" for line in output)]
    return "\n".join(lines).rstrip()


def list_progress(task: Task, name_session: NameSession = str) -> Iterator[str]:
    """Yield a line for each thing that has happened."""
    if task.baseline:
        yield f"Before the work, the check {_describe_check(task.baseline)}."
    for attempt in task.attempts:
        if attempt.outcome:
            yield f"{_label(task, attempt)}: {attempt.outcome}. {attempt.reason}"
        else:
            session = name_session(attempt.session_id)
            yield f"{_label(task, attempt)} has begun. To follow it: turnkeeper watch {session}"
    if task.status == "waiting" and task.reason:
        yield task.reason


def _describe_check(check: CheckRun) -> str:
    if check.exit_code is None:
        return "ran out of time"
    return f"exited with {check.exit_code}" if check.exit_code else "passed"


def _label(task: Task, attempt: Attempt) -> str:
    if len(task.candidates) == 1:
        return f"Attempt {attempt.number}"
    return f"Candidate {attempt.candidate}, attempt {attempt.number}"


def _format_candidates(task: Task) -> str:
    rows = [
        [
            f"{candidate.number}{' (chosen)' if candidate.number == task.chosen else ''}",
            candidate.agent,
            candidate.status,
            format_changes(candidate.changes),
            f"{candidate.usage.total_tokens:,}",
            (candidate.commit or "")[:12],
            candidate.session_id or "",
        ]
        for candidate in task.candidates
    ]
    table = format_table(["CANDIDATE", "AGENT", "STATUS", "LINES", "TOKENS", "COMMIT", "SESSION"], rows)
    choose = f"turnkeeper task choose {task.name} CANDIDATE"
    return f"{table}\nCompare them with `turnkeeper diff SESSION`, and switch with `{choose}`."
