"""All that is stored of a task. It has no I/O.

A task goes through phases, and in `work` each of its candidates goes through steps:

    prepare -> baseline -> work -> deliver [-> publish] -> ended         `cancel` may follow any phase
                            |
  [fetch ->] [rebase ->] turn -> commit -> check -> done         a clean rebase needs no turn
                          ^---------'--------'              while attempts are left

The record is saved after each, and names the next. So a crash repeats at most one, and each can be repeated.
"""

from typing import Literal

from msgspec import Struct

from turnkeeper.api.sessions import Usage
from turnkeeper.api.tasks import AttemptOutcome, CheckRun, DiffStat, NewTask, TaskStatus
from turnkeeper.tasks.pulls.record import PullRecord

Phase = Literal["prepare", "baseline", "work", "deliver", "publish", "cancel", "ended"]
Step = Literal["fetch", "rebase", "turn", "commit", "check", "done"]

_STATUS_AFTER: dict[AttemptOutcome, TaskStatus] = {
    "passed": "passed",
    "unchecked": "unchecked",
    "unchanged": "unchanged",
    "failed": "failed",
    "refused": "failed",
    "error": "failed",
    "cancelled": "cancelled",
}
_BEST_FIRST: tuple[TaskStatus, ...] = ("passed", "unchecked", "failed", "unchanged", "cancelled")


class AttemptRecord(Struct, kw_only=True):
    """A turn, with those that follow it up after a fault, and what became of its work."""

    # The vault's key for what a person said in a retry.
    message_key: str | None = None
    # The paths that moving to a new base left with conflict markers. None if it did not move.
    conflicts: list[str] | None = None
    turn_id: str | None = None
    # The error code of each turn that a fault ended, and when the next may start.
    faults: list[str] = []
    resume_at: float = 0
    usage: Usage = Usage()
    seconds: float = 0
    reply: str = ""
    # When its files were ready. As the commit's date, it makes a repeated commit the same one.
    ready_at: float = 0
    # Why its turn stopped for good before the agent had finished. The files are committed, but not checked.
    cut_short: str | None = None
    tree: str | None = None
    commit: str | None = None
    changes: DiffStat = DiffStat()
    check: CheckRun | None = None
    outcome: AttemptOutcome | None = None
    reason: str | None = None

    @property
    def has_begun(self) -> bool:
        return bool(self.turn_id or self.ready_at)


class CandidateRecord(Struct, kw_only=True):
    number: int
    # Chosen before the session is made, so that a crash cannot lead to a second one.
    session_id: str
    has_session: bool = False
    step: Step = "turn"
    # Changes are counted from `base`. The next commit goes on `parent`, which is that or a delivered commit.
    base: str
    parent: str
    # Where the `rebase` step moves the work to. `new_parent` is what others have pushed to its pull request.
    new_base: str | None = None
    new_parent: str | None = None
    attempts: list[AttemptRecord]
    # The caps count from this index, which a retry moves, and allow so many attempts.
    first_counted: int = 0
    max_attempts: int
    waiting_for: str | None = None

    @property
    def attempt(self) -> AttemptRecord:
        return self.attempts[-1]

    @property
    def counted(self) -> list[AttemptRecord]:
        return self.attempts[self.first_counted :]

    @property
    def committed(self) -> AttemptRecord | None:
        """The latest attempt that has a commit, unless the work has been taken back since."""
        decisive = (each for each in reversed(self.attempts) if each.commit or each.outcome == "unchanged")
        latest = next(decisive, None)
        return latest if latest and latest.commit else None

    @property
    def commit(self) -> str | None:
        return self.committed.commit if self.committed else None

    @property
    def changes(self) -> DiffStat:
        return self.committed.changes if self.committed else DiffStat()

    @property
    def status(self) -> TaskStatus:
        if self.step == "done" and self.attempt.outcome:
            return _STATUS_AFTER[self.attempt.outcome]
        return "waiting" if self.waiting_for else "running"

    @property
    def reason(self) -> str | None:
        return self.attempt.reason if self.step == "done" else self.waiting_for

    @property
    def rank(self) -> tuple[int, bool, int]:
        """Lower is better. A binary file weighs as much as a line, so that a stray one is not free."""
        size = self.changes.lines + self.changes.binary_files
        return _BEST_FIRST.index(self.status), self.commit is None, size

    def count_usage(self, in_session: Usage) -> None:
        """Give the attempt what its session has used since the attempts before it."""
        self.attempt.usage = in_session - sum((each.usage for each in self.attempts[:-1]), Usage())

    def cut_attempt_short(self, reason: str) -> None:
        """Fail the attempt, once whatever its turn has done is committed."""
        if self.attempt.turn_id is None:
            self.end_attempt("error", reason)
            return
        self.attempt.cut_short = reason
        self.waiting_for = None
        self.step = "commit"

    def end_attempt(self, outcome: AttemptOutcome, reason: str) -> None:
        """End the attempt. Begin another if the agent has something to mend, and may try again."""
        attempt = self.attempt
        attempt.outcome = outcome
        attempt.reason = reason
        self.waiting_for = None
        self.step = "done"
        if outcome not in ("failed", "refused"):
            return
        if len(self.attempts) > 1 and attempt.tree == self.attempts[-2].tree:
            attempt.reason += " The last attempt changed nothing."
        elif len(self.counted) < self.max_attempts:
            self.attempts.append(AttemptRecord())
            self.step = "turn"


class TaskRecord(Struct, kw_only=True):
    id: str
    name: str
    owner: str | None
    # Redacted, and without its images. The vault has it whole, under `request_key`.
    request: NewTask
    request_key: str
    # Of the request that came with an `Idempotency-Key`.
    digest: str | None = None
    # The name of the trigger that started it.
    trigger: str | None = None
    # What that trigger has granted for the latest retry or round, in place of the request's budget.
    granted_tokens: int | None = None
    # The `Idempotency-Key` of the latest retry.
    retry_key: str | None = None
    # The user's git folder, which gets the branch. None for a `repository`.
    git_dir: str | None
    # The task's folder within the repository.
    prefix: str
    branch: str
    # Where the task last put the branch.
    branch_tip: str | None = None
    # The branch that the work started from, if any.
    start_branch: str | None = None
    pull: PullRecord | None = None
    author: str
    phase: Phase = "prepare"
    # Until a driver takes it, which its batch may delay.
    queued: bool = True
    baseline: CheckRun | None = None
    candidates: list[CandidateRecord]
    chosen: int | None = None
    warnings: list[str] = []
    # Why the branch is not at the delivered commit.
    branch_warning: str | None = None
    created_at: float
    started_at: float | None = None
    ended_at: float | None = None
    # The commit that was last landed, and the user's branch that got it.
    landed_commit: str | None = None
    landed_on: str | None = None
    # The `ended_at` of the result that a person has dismissed.
    dismissed: float | None = None
    version: Literal[1] = 1

    @property
    def commits(self) -> set[str]:
        """Every commit that it has made, and the latest that it has taken from its pull request."""
        made = (attempt.commit for candidate in self.candidates for attempt in candidate.attempts)
        return set(filter(None, (*made, self.pull.adopted if self.pull else None)))

    @property
    def has_landed(self) -> bool:
        return self.phase == "ended" and bool(self.landed_commit) and self.landed_commit == self.winner.commit

    @property
    def needs_review(self) -> bool:
        """Whether it has a result that no person has acted on, or a pull request that cannot be followed."""
        if self.phase != "ended" or self.status == "cancelled":
            return False
        is_on_forge = bool(self.pull and self.pull.opened and self.pull.pushed == self.winner.commit)
        # A retry that fails before it commits leaves the task at a commit that was dealt with.
        is_settled = (is_on_forge or self.has_landed) and self.winner.attempt.commit is not None
        is_stuck = self.pull is not None and self.pull.is_stuck
        return (is_stuck or not is_settled) and self.dismissed != self.ended_at

    @property
    def unfinished(self) -> list[CandidateRecord]:
        return [candidate for candidate in self.candidates if candidate.step != "done"]

    @property
    def winner(self) -> CandidateRecord:
        """The chosen candidate, or else the one with the best status and the smallest diff."""
        if self.chosen:
            return self.candidates[self.chosen - 1]
        return min(self.candidates, key=lambda candidate: candidate.rank)

    @property
    def status(self) -> TaskStatus:
        if self.phase == "ended":
            return self.winner.status
        if self.queued:
            return "queued"
        statuses = {candidate.status for candidate in self.unfinished}
        return "waiting" if statuses == {"waiting"} else "running"

    @property
    def has_failed(self) -> bool:
        """Whether it failed, changed nothing where its check was failing, or was refused a pull request."""
        if self.pull and self.pull.refusal:
            return True
        was_failing = self.baseline is not None and self.baseline.exit_code != 0
        return self.status == "failed" or (self.status == "unchanged" and was_failing)

    @property
    def reason(self) -> str | None:
        if self.phase == "ended":
            return self.winner.reason
        return next(filter(None, (candidate.waiting_for for candidate in self.unfinished)), None)
