"""The bodies and answers for tasks."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from turnkeeper.api.errors import Problem
from turnkeeper.api.options import AgentName, Seconds, Tokens
from turnkeeper.api.patterns import matching
from turnkeeper.api.pull_requests import CommitId, NewPullRequest, PullRequest
from turnkeeper.api.sessions import Body, Input, Usage, Words

TaskStatus = Literal[
    "queued", "running", "waiting", "passed", "failed", "unchecked", "unchanged", "cancelled"
]
# `refused`: the work was not committed. `error`: the turn or the check did not run to its end.
AttemptOutcome = Literal["passed", "failed", "unchecked", "unchanged", "refused", "error", "cancelled"]

MAX_BATCH = 1000
UNFINISHED: tuple[TaskStatus, ...] = ("queued", "running", "waiting")
SUCCESSFUL: tuple[TaskStatus, ...] = ("passed", "unchecked")

# A name is also the end of a branch's name.
TaskName = Annotated[
    str,
    matching(
        r"^(?!task_)(?!.*\.lock\Z)\w[\w-]*(\.[\w-]+)*\Z",
        "a name of letters, digits, `_`, `-` and single dots, which does not begin with `task_`",
        max_length=60,
    ),
]
Command = Annotated[str, matching(r"^(?=\s*\S)[^\x00]+\Z", "a shell command", max_length=32768)]
Glob = Annotated[
    str,
    matching(
        r"^(?!(.*/)?\.\.(/|\Z))(?!!)[^\x00\n]+\Z", "a glob with no `..`, and no `!` first", max_length=1024
    ),
]
Identity = Annotated[str, matching(r"^[^<>\x00-\x1f]+ <[^<>\x00-\x1f]+>\Z", "NAME <EMAIL>", max_length=256)]
AttemptCount = Annotated[int, Meta(ge=1, le=100)]


class NewTask(Body, frozen=True, kw_only=True):
    input: Input
    workspace: Annotated[str | None, Meta(description="A folder in a repository on the server's machine")] = (
        None
    )
    repository: Annotated[Words, Meta(description="A git URL, instead of a `workspace`")] | None = None
    ref: Annotated[Words, Meta(description="The branch, tag or commit to start from; HEAD")] | None = None
    name: Annotated[TaskName, Meta(description="Also names its branch, turnkeeper/NAME")] | None = None
    check: Annotated[Command, Meta(description="Exits with 0 when the work is done")] | None = None
    attempts: Annotated[AttemptCount, Meta(description="For each session")] = 3
    best_of: Annotated[int, Meta(ge=1, le=16, description="Sessions that work side by side")] = 1
    agents: Annotated[
        tuple[AgentName, ...], Meta(description="Agents that each get a session, at least", max_length=16)
    ] = ()
    protect: Annotated[tuple[Glob, ...], Meta(description="Paths that must not change", max_length=256)] = ()
    copy: Annotated[tuple[Words, ...], Meta(description="Ignored files, or globs, that it needs")] = ()
    setup: Annotated[Command, Meta(description="Prepares its workspace, and each check's")] | None = None
    check_timeout: Annotated[Seconds, Meta(description="Seconds for each run of the check")] = 1800
    timeout: Annotated[Seconds, Meta(description="Seconds for all the turns of one session")] = 4 * 3600
    token_budget: Annotated[Tokens, Meta(description="For all its turns")] = 50_000_000
    author: Annotated[Identity, Meta(description="Of its commits; by default, git's user")] | None = None
    batch: Annotated[TaskName, Meta(description="Groups tasks, to list and to limit them")] | None = None
    jobs: Annotated[int, Meta(ge=1, le=1000, description="Starts once fewer of its batch run")] | None = None
    pull_request: Annotated[bool | NewPullRequest, Meta(description="Opens one, and follows it")] = False
    options: Annotated[dict[str, Any], Meta(description="Options of its sessions")] = field(
        default_factory=dict
    )


class NewBatch(Body, frozen=True, kw_only=True):
    tasks: Annotated[list[NewTask], Meta(min_length=1, max_length=MAX_BATCH)]
    name: Annotated[TaskName, Meta(description="Becomes each task's `batch`")] | None = None
    jobs: Annotated[int, Meta(ge=1, le=1000, description="How many run at a time")] = 4


class Land(Body, frozen=True):
    force: Annotated[bool, Meta(description="Also if it has not passed")] = False
    commit: Annotated[CommitId, Meta(description="Refuses if the task is at another")] | None = None


class Retry(Body, frozen=True):
    input: Annotated[str, Meta(description="What to tell the agent")] | None = None
    attempts: Annotated[AttemptCount, Meta(description="By default, as many as at first")] | None = None
    check: Annotated[Command, Meta(description="Replaces the task's check")] | None = None


class Choice(Body, frozen=True):
    candidate: Annotated[int, Meta(ge=1, description="Its `number`")]


class CheckRun(Struct, frozen=True):
    # None if it ran out of time.
    exit_code: int | None
    output: Annotated[str, Meta(description="How the output ends, redacted")]
    seconds: float


class DiffStat(Struct, frozen=True):
    files: int = 0
    additions: int = 0
    deletions: int = 0
    binary_files: Annotated[int, Meta(description="Those of `files` that have no lines to count")] = 0

    @property
    def lines(self) -> int:
        return self.additions + self.deletions


class Attempt(Struct, frozen=True, kw_only=True):
    candidate: int
    number: int
    session_id: str
    turn_id: Annotated[str | None, Meta(description="Its last turn; null if it only moved to a new base")]
    outcome: AttemptOutcome | None
    reason: str | None
    commit: str | None
    check: CheckRun | None
    usage: Usage


class Candidate(Struct, frozen=True, kw_only=True):
    """One session's answer to a task. There are `best_of` of them."""

    number: int
    agent: str = "codex"
    session_id: Annotated[str | None, Meta(description="Null until the session has been made")]
    status: TaskStatus
    reason: str | None
    commit: str | None
    changes: DiffStat
    usage: Usage


class Task(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    owner: str | None
    batch: str | None
    trigger: Annotated[str | None, Meta(description="The name of the trigger that started it")] = None
    status: TaskStatus
    reason: str | None
    warnings: list[str]
    workspace: Annotated[str, Meta(description="The user's folder, or the repository's URL")]
    repository: str | None
    input: str
    check: str | None
    baseline: Annotated[CheckRun | None, Meta(description="The check, before the first turn")]
    branch: str
    base: Annotated[str, Meta(description="The commit that the work builds on")]
    commit: str | None
    changes: DiffStat
    attempts: list[Attempt]
    candidates: list[Candidate]
    chosen: Annotated[int | None, Meta(description="The number of the candidate that was delivered")]
    usage: Usage
    landed_on: Annotated[str | None, Meta(description="The branch that `land` has put `commit` on")] = None
    needs_review: Annotated[bool, Meta(description="Its result or error waits for a person")] = False
    pull_request: Annotated[PullRequest | None, Meta(description="Null until it is opened")] = None
    pull_request_error: Annotated[Problem | None, Meta(description="Why it is not pushed or followed")] = None
    created_at: str
    started_at: str | None
    ended_at: str | None

    @property
    def ended(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def succeeded(self) -> bool:
        """Whether its work is done and, if it has asked for a pull request, is in that."""
        pull = self.pull_request
        is_published = self.pull_request_error is None or (pull is not None and pull.commit == self.commit)
        return self.status in SUCCESSFUL and is_published


class Landing(Struct, frozen=True, kw_only=True):
    task: Task
    landed: Annotated[bool, Meta(description="The branch has the task's work")]
    branch: Annotated[str, Meta(description="The user's current branch")]
    message: str
    trash: Annotated[str | None, Meta(description="The entry with what it replaced, if no commit has that")]
