"""What Turnkeeper asks of one repository on a forge.

Lists are whole and oldest first. Every call raises one of the `forge_*` errors of the catalogue.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol

from turnkeeper.api.pull_requests import PullRequestState

# No proxy is used for these.
LOOPBACK = ("127.0.0.1", "localhost", "::1")

Verdict = Literal["approved", "changes_requested", "commented"]


@dataclass(frozen=True)
class Remote:
    """A repository on a forge that the settings name. The token goes to no other address."""

    # The forge's own URL, with no slash at its end.
    forge_url: str
    # OWNER/NAME
    path: str
    token: str = field(repr=False)

    @property
    def url(self) -> str:
        return f"{self.forge_url}/{self.path}"


@dataclass(frozen=True)
class Issue:
    number: int
    url: str
    title: str
    body: str
    author: str
    labels: tuple[str, ...]
    is_open: bool
    # Pull requests share the issues' numbers.
    is_pull: bool
    updated_at: datetime

    def has_label(self, label: str) -> bool:
        return label.casefold() in map(str.casefold, self.labels)


@dataclass(frozen=True)
class Comment:
    id: int
    author: str
    body: str
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class LabelEvent:
    id: int
    label: str
    actor: str
    added: bool
    time: datetime


@dataclass(frozen=True)
class Pull:
    number: int
    url: str
    state: PullRequestState
    draft: bool
    # The commit at its tip.
    head: str


@dataclass(frozen=True)
class Review:
    id: int
    author: str
    verdict: Verdict
    body: str
    # How many line comments it has, on a forge that adds later replies to it.
    size: int = 0


@dataclass(frozen=True)
class LineComment:
    id: int
    # Not always the review's: Gitea files a reply under the review that it answers.
    author: str
    path: str
    line: int | None
    body: str
    # The part of the diff that it is about.
    hunk: str


@dataclass(frozen=True)
class CiFailure:
    name: str
    description: str


class Forge(Protocol):
    # The HTML elements whose content its pages leave out.
    hiding_tags: tuple[str, ...]

    @property
    def remote(self) -> Remote: ...

    async def read_default_branch(self) -> str: ...

    async def can_write(self, user: str) -> bool:
        """Tell whether a user may push to the repository. One who does not exist may not."""

    async def list_issues(self, label: str) -> list[Issue]:
        """List the open issues that have this label. Pull requests are left out."""

    async def read_issue(self, number: int) -> Issue: ...

    async def list_label_events(self, number: int) -> list[LabelEvent]: ...

    async def may_be_edited_since(self, issue: Issue, time: datetime) -> bool:
        """Tell whether the title or the body, as they were read, may be newer than a time."""

    async def list_comments(self, number: int) -> list[Comment]:
        """List the comments of an issue, or of a pull request's conversation."""

    async def add_comment(self, number: int, body: str) -> Comment: ...

    async def open_pull(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> Pull: ...

    async def find_pull(self, branch: str, head: str) -> Pull | None:
        """Find a recent pull request, in any state, from this branch of the repository at this commit."""

    async def read_pull(self, number: int) -> Pull: ...

    async def mark_ready(self, number: int) -> None:
        """Mark a draft as ready for review."""

    async def list_reviews(self, number: int) -> list[Review]:
        """List the reviews that have been submitted, and not dismissed."""

    async def list_line_comments(self, number: int, review: int) -> list[LineComment]: ...

    async def list_ci_failures(self, commit: str) -> list[CiFailure]:
        """List a commit's statuses and jobs whose latest run failed, without their logs."""

    async def read_ci_log(self, commit: str, name: str) -> str:
        """Return how the log of such a failure ends, or nothing if the forge does not have it."""
