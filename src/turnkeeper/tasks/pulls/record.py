"""All that is stored of a task's pull request, from when it is asked for. It has no I/O."""

from urllib.parse import urlsplit

from msgspec import Struct

from turnkeeper.api.errors import Problem
from turnkeeper.api.pull_requests import DEFAULT_ROUNDS, NewPullRequest
from turnkeeper.forges.base import Pull

# How often publishing is repeated by itself, for a forge that answers and then fails.
MAX_REPEATS = 10


class PullRecord(Struct, kw_only=True):
    request: NewPullRequest
    # The repository's page on the forge.
    repository: str
    # The branch that it is to be merged into, once the forge has been asked.
    base: str | None = None
    # The branch's commit when the task last pushed to it, or moved its work onto it.
    pushed: str | None = None
    # The latest commit of someone else's that the work was moved onto. Each later push must have it.
    adopted: str | None = None
    opened: Pull | None = None
    # It is a draft only because the work had not passed.
    awaits_pass: bool = False
    # The commit that a person asked to have pushed, and whether that was an admin who allowed CI changes.
    asked_for: str | None = None
    asked_by_admin: bool = False
    allows_ci: bool = False
    # The comments, reviews and CI failures that have been dealt with, and our own comments.
    seen: list[str] = []
    rounds: int = 0
    # The cap counts from this round, which `task pr` moves.
    first_counted: int = 0
    in_round: bool = False
    # Set while a comment is owed. The comment carries it, so that a crash cannot lead to a second one.
    reply_key: str | None = None
    # Whether that comment has a push to report.
    has_unreported_push: bool = False
    # When the `publish` phase last ran.
    published_at: float = 0
    # The task was cancelled or abandoned, so nothing is sent or read.
    stopped: bool = False
    # What happened on the forge, if that is why the task was last cancelled.
    cancelled_because: str | None = None
    # Why the last publishing fell short, and how often it has been repeated since.
    error: Problem | None = None
    repeats: int = 0
    # Why it cannot be followed for now.
    watch_error: Problem | None = None

    @property
    def rounds_left(self) -> int:
        cap = DEFAULT_ROUNDS if self.request.rounds is None else self.request.rounds
        return max(cap - (self.rounds - self.first_counted), 0)

    @property
    def is_open(self) -> bool:
        return self.opened is not None and self.opened.state == "open"

    @property
    def should_repeat(self) -> bool:
        """Whether publishing is to be tried again once the forge answers."""
        is_unsent = self.error is not None and (self.error.retryable or self.reply_key is not None)
        return is_unsent and self.repeats < MAX_REPEATS

    @property
    def refusal(self) -> Problem | None:
        """Why it was not opened, unless it is still being tried or waits for a person."""
        is_final = self.error is not None and not self.should_repeat and self.error.code != "push_held"
        return self.error if is_final and self.opened is None else None

    @property
    def takes_feedback(self) -> bool:
        """Whether a round may begin. A held commit must stay the one that a person is reading."""
        is_held = self.error is not None and self.error.code == "push_held"
        return bool(self.rounds_left) and not is_held and self.reply_key is None

    @property
    def watched_on(self) -> str | None:
        """The forge's host, for as long as it has to be polled."""
        needs_polling = self.is_open or (self.opened is None and self.should_repeat)
        return urlsplit(self.repository).netloc if needs_polling and not self.stopped else None

    @property
    def is_stuck(self) -> bool:
        """Whether following it fails for a reason that will not pass by itself, such as a refused token."""
        return bool(self.watched_on and self.watch_error and not self.watch_error.retryable)

    def end_round(self) -> None:
        self.in_round = False
        self.reply_key = None
        self.has_unreported_push = False
