"""Gitea's REST API."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.forges.base import (
    CiFailure,
    Issue,
    LabelEvent,
    LineComment,
    Pull,
    Remote,
    Review,
    Verdict,
)
from turnkeeper.forges.http import MAX_PAGES, Api, has_status
from turnkeeper.forges.rest import Authored, Label, RestComment, RestForge, User

_PAGE = 50
_RECENT_PULLS = 500
# Gitea has no field for a draft. By default, this before the title makes one.
_DRAFT_PREFIX = "WIP: "
_VERDICTS: dict[str, Verdict] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
    "COMMENT": "commented",
}


class _Event(RestComment, kw_only=True):
    type: str
    label: Label | None = None


class _Branch(Struct):
    # Unlike `ref`, it keeps the name of a branch that has been deleted.
    label: str
    sha: str
    repo_id: int


class _Pull(Struct):
    number: int
    html_url: str
    state: Literal["open", "closed"]
    merged: bool
    head: _Branch
    base: _Branch
    title: str
    draft: bool = False

    def convert(self) -> Pull:
        return Pull(
            self.number, self.html_url, "merged" if self.merged else self.state, self.draft, self.head.sha
        )


class _Review(Authored, kw_only=True):
    state: str
    dismissed: bool
    comments_count: int


class _LineComment(Authored, kw_only=True):
    path: str
    diff_hunk: str
    position: int
    original_position: int


class _Status(Struct):
    context: str
    status: str
    description: str


class _Statuses(Struct):
    statuses: list[_Status] | None = None


class _Run(Struct):
    id: int


class _Runs(Struct):
    workflow_runs: list[_Run]


class _Job(Struct):
    id: int
    name: str
    conclusion: str = ""


class _Jobs(Struct):
    jobs: list[_Job]


class Gitea(RestForge):
    hiding_tags: tuple[str, ...] = ("iframe", "noembed", "noframes", "noscript", "nostyle", "object", "title")

    def __init__(self, remote: Remote) -> None:
        super().__init__(remote, Api(f"{remote.forge_url}/api/v1", remote.token), {"limit": _PAGE})

    async def can_write(self, user: str) -> bool:
        try:
            return await super().can_write(user)
        except TurnkeeperError as error:
            if has_status(error, 403):
                return user in await self._list_writers()
            raise

    async def _list_writers(self) -> list[str]:
        """List who may write, for a token that is no admin's and so cannot ask about other users."""
        try:
            await self._api.get(f"{self._root}/teams", list[object])
        except TurnkeeperError as error:
            # No organization owns the repository, so only writers can be assigned. A team's readers can be.
            if not has_status(error, 405):
                raise
            return [user.login for user in await self._api.get(f"{self._root}/assignees", list[User])]
        raise TurnkeeperError.of(
            "forge_unauthorized",
            f"Gitea tells only an admin of {self.remote.path} who may write to it.",
            hint="Make the token's user an administrator of that repository.",
        )

    async def list_label_events(self, number: int) -> list[LabelEvent]:
        events = await self._list_until_empty(f"{self._root}/issues/{number}/timeline", list[_Event] | None)
        return [
            LabelEvent(event.id, event.label.name, event.author, event.body == "1", event.created_at)
            for event in events
            if event.type == "label" and event.label
        ]

    async def may_be_edited_since(self, issue: Issue, time: datetime) -> bool:
        # The API has no record of edits, so any later change, even a comment, may hide one.
        return issue.updated_at > time

    async def open_pull(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        new = {"head": branch, "base": base, "title": _DRAFT_PREFIX + title if draft else title, "body": body}
        return (await self._api.post(f"{self._root}/pulls", _Pull, new)).convert()

    async def find_pull(self, branch: str, head: str) -> Pull | None:
        count = 0
        async for page in self._api.iterate_pages(
            f"{self._root}/pulls", list[_Pull], state="all", limit=_PAGE
        ):
            for pull in page:
                if (pull.head.label, pull.head.sha, pull.head.repo_id) == (branch, head, pull.base.repo_id):
                    return pull.convert()
            count += len(page)
            if count >= _RECENT_PULLS:
                break
        return None

    async def read_pull(self, number: int) -> Pull:
        return (await self._api.get(f"{self._root}/pulls/{number}", _Pull)).convert()

    async def mark_ready(self, number: int) -> None:
        path = f"{self._root}/pulls/{number}"
        title = (await self._api.get(path, _Pull)).title
        await self._api.patch(path, _Pull, {"title": title.removeprefix(_DRAFT_PREFIX)})

    async def list_reviews(self, number: int) -> list[Review]:
        reviews = await self._list_until_empty(f"{self._root}/pulls/{number}/reviews", list[_Review] | None)
        return [
            Review(review.id, review.author, _VERDICTS[review.state], review.text, review.comments_count)
            for review in reviews
            if review.state in _VERDICTS and not review.dismissed
        ]

    async def list_line_comments(self, number: int, review: int) -> list[LineComment]:
        comments = await self._api.get(
            f"{self._root}/pulls/{number}/reviews/{review}/comments", list[_LineComment]
        )
        return [
            LineComment(
                each.id,
                each.author,
                each.path,
                each.position or each.original_position or None,
                each.text,
                each.diff_hunk,
            )
            for each in sorted(comments, key=lambda each: each.id)
        ]

    async def list_ci_failures(self, commit: str) -> list[CiFailure]:
        statuses: list[_Status] = []
        for page in range(1, MAX_PAGES):
            found = await self._api.get(
                f"{self._root}/commits/{commit}/status", _Statuses, page=page, limit=_PAGE
            )
            if not found.statuses:
                break
            statuses += found.statuses
        return [
            CiFailure(each.context, each.description)
            for each in statuses
            if each.status in ("failure", "error")
        ]

    async def read_ci_log(self, commit: str, name: str) -> str:
        actions = f"{self._root}/actions"
        try:
            runs = await self._api.get(f"{actions}/runs", _Runs, head_sha=commit, limit=_PAGE)
            for run in runs.workflow_runs:
                jobs = await self._api.get(f"{actions}/runs/{run.id}/jobs", _Jobs, limit=_PAGE)
                for job in jobs.jobs:
                    # A job's status is named "WORKFLOW / JOB (EVENT)".
                    if job.conclusion == "failure" and f" / {job.name} (" in name:
                        return await self._api.read_tail(f"{actions}/jobs/{job.id}/logs")
        except TurnkeeperError as error:
            # Only an owner may list runs. Or Actions are turned off, or the log is gone.
            if not has_status(error, 403, 404, 500):
                raise
        return ""

    async def _list_until_empty(self, path: str, type: Any) -> list[Any]:
        """Read a list whose pages have no `Link` header."""
        items: list[Any] = []
        for page in range(1, MAX_PAGES):
            if not (found := await self._api.get(path, type, page=page, limit=_PAGE)):
                return items
            items += found
        raise TurnkeeperError.of("forge_refused", f"Gitea has over {MAX_PAGES} pages of {path}.")
