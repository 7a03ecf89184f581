"""GitHub's REST API, on github.com or on an Enterprise Server."""

import re
from datetime import datetime
from typing import Literal

from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.pull_requests import PullRequestState
from turnkeeper.forges.base import CiFailure, Issue, LabelEvent, LineComment, Pull, Remote, Review, Verdict
from turnkeeper.forges.http import Api, has_status
from turnkeeper.forges.rest import Authored, Label, RestForge, User

_PAGE = 100
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_VERDICTS: dict[str, Verdict] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
    "COMMENTED": "commented",
}
# Not `cancelled` or `action_required`, which no change to the code would mend.
_FAILED = ("failure", "timed_out")
_ACTIONS = "github-actions"
_LOG_TIME = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_UP_TO_LAST_ERROR = re.compile(r".*^##\[error\][^\n]*", re.DOTALL | re.MULTILINE)
# The REST API does not say when an issue's body was edited.
LAST_EDIT_QUERY = """
query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } }
}"""
# Nor can it mark a draft as ready.
_READY_MUTATION = """
mutation($id: ID!) {
  markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId }
}"""


class _Event(Struct):
    id: int
    event: str
    created_at: datetime
    actor: User | None = None
    label: Label | None = None


class _EditedIssue(Struct, rename="camel"):
    last_edited_at: datetime | None


class _EditedRepository(Struct):
    issue: _EditedIssue


class _EditData(Struct):
    repository: _EditedRepository


class _EditAnswer(Struct):
    data: _EditData


class _GraphError(Struct):
    message: str


class _MutationAnswer(Struct):
    errors: list[_GraphError] = []


class _Head(Struct):
    sha: str


class _Pull(Struct):
    number: int
    html_url: str
    state: Literal["open", "closed"]
    # A list of pull requests has this, but not `merged`.
    merged_at: str | None
    head: _Head
    node_id: str
    draft: bool = False

    def convert(self) -> Pull:
        state: PullRequestState = "merged" if self.merged_at else self.state
        return Pull(self.number, self.html_url, state, self.draft, self.head.sha)


class _Review(Authored, kw_only=True):
    state: str


class _LineComment(Authored, kw_only=True):
    pull_request_review_id: int | None
    path: str
    diff_hunk: str
    # None once a later commit has changed the line. A comment on a whole file has neither.
    line: int | None = None
    original_line: int | None = None


class _Status(Struct):
    context: str
    state: str
    description: str | None


class _Statuses(Struct):
    statuses: list[_Status]


class _App(Struct):
    slug: str = ""


class _Output(Struct, frozen=True):
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    annotations_count: int = 0


class _Job(Struct):
    id: int
    name: str
    conclusion: str | None


class _Check(_Job):
    """A check run. One of GitHub Actions is also a job, with the same id."""

    app: _App | None
    output: _Output


class _Checks(Struct):
    check_runs: list[_Check]


class _Jobs(Struct):
    jobs: list[_Job]


class _Run(Struct):
    id: int


class _Runs(Struct):
    workflow_runs: list[_Run]


class _Annotation(Struct):
    path: str
    start_line: int
    message: str | None


def find_api_urls(forge_url: str) -> tuple[str, str]:
    """Return the root of the REST API, and the address of the GraphQL API."""
    if forge_url == "https://github.com" or forge_url.endswith(".ghe.com"):
        root = forge_url.replace("://", "://api.", 1)
        return root, f"{root}/graphql"
    return f"{forge_url}/api/v3", f"{forge_url}/api/graphql"


class GitHub(RestForge):
    # Its Markdown turns `<iframe>`, `<title>` and their like into text.
    hiding_tags: tuple[str, ...] = ("math", "noscript", "object", "svg")

    def __init__(self, remote: Remote) -> None:
        rest, graphql = find_api_urls(remote.forge_url)
        super().__init__(remote, Api(rest, remote.token, _HEADERS), {"per_page": _PAGE})
        self._graphql = Api(graphql, remote.token)
        self._owner, self._name = remote.path.split("/")

    async def list_label_events(self, number: int) -> list[LabelEvent]:
        return [
            LabelEvent(
                id=event.id,
                label=event.label.name,
                actor=event.actor.login if event.actor else "",
                added=event.event == "labeled",
                time=event.created_at,
            )
            for event in await self._list_events(number)
            if event.event in ("labeled", "unlabeled") and event.label
        ]

    async def may_be_edited_since(self, issue: Issue, time: datetime) -> bool:
        variables = {"owner": self._owner, "name": self._name, "number": issue.number}
        try:
            answer = await self._graphql.post(
                "", _EditAnswer, {"query": LAST_EDIT_QUERY, "variables": variables}
            )
        except TurnkeeperError as error:
            if error.problem.retryable:
                raise
            # With no word of its edits, any change to the issue may have been one.
            return issue.updated_at > time
        edits = [
            event.created_at for event in await self._list_events(issue.number) if event.event == "renamed"
        ]
        return any(edit and edit >= time for edit in (*edits, answer.data.repository.issue.last_edited_at))

    async def _list_events(self, number: int) -> list[_Event]:
        return await self._api.list_all(f"{self._root}/issues/{number}/events", list[_Event], per_page=_PAGE)

    async def open_pull(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        new = {"head": branch, "base": base, "title": title, "body": body, "draft": draft}
        return (await self._api.post(f"{self._root}/pulls", _Pull, new)).convert()

    async def find_pull(self, branch: str, head: str) -> Pull | None:
        pulls = await self._api.list_all(
            f"{self._root}/pulls", list[_Pull], state="all", head=f"{self._owner}:{branch}", per_page=_PAGE
        )
        return next((pull.convert() for pull in pulls if pull.head.sha == head), None)

    async def read_pull(self, number: int) -> Pull:
        return (await self._api.get(f"{self._root}/pulls/{number}", _Pull)).convert()

    async def mark_ready(self, number: int) -> None:
        pull = await self._api.get(f"{self._root}/pulls/{number}", _Pull)
        request = {"query": _READY_MUTATION, "variables": {"id": pull.node_id}}
        if errors := (await self._graphql.post("", _MutationAnswer, request)).errors:
            detail = f"{pull.html_url} was not marked as ready: {errors[0].message!r}"
            raise TurnkeeperError.of("forge_refused", detail, hint="Mark it yourself.")

    async def list_reviews(self, number: int) -> list[Review]:
        reviews = await self._api.list_all(
            f"{self._root}/pulls/{number}/reviews", list[_Review], per_page=_PAGE
        )
        return [
            Review(review.id, review.author, _VERDICTS[review.state], review.text)
            for review in reviews
            if review.state in _VERDICTS
        ]

    async def list_line_comments(self, number: int, review: int) -> list[LineComment]:
        # One list for all reviews, which its ETag then serves to each.
        path = f"{self._root}/pulls/{number}/comments"
        return [
            LineComment(
                each.id, each.author, each.path, each.line or each.original_line, each.text, each.diff_hunk
            )
            for each in await self._api.list_all(path, list[_LineComment], per_page=_PAGE)
            if each.pull_request_review_id == review
        ]

    async def list_ci_failures(self, commit: str) -> list[CiFailure]:
        pages = self._api.iterate_pages(f"{self._root}/commits/{commit}/status", _Statuses, per_page=_PAGE)
        descriptions = {
            status.context: status.description
            async for page in pages
            for status in page.statuses
            if status.state in ("failure", "error")
        }
        descriptions |= {check.name: check.output.title for check in await self._list_failed_checks(commit)}
        return [CiFailure(name, description or "") for name, description in descriptions.items()]

    async def read_ci_log(self, commit: str, name: str) -> str:
        check = next((each for each in await self._list_failed_checks(commit) if each.name == name), None)
        if check is None:
            return ""
        return await self._read_job_log(check) or await self._read_report(check)

    async def _list_failed_checks(self, commit: str) -> list[_Check]:
        path = f"{self._root}/commits/{commit}/check-runs"
        try:
            pages = self._api.iterate_pages(path, _Checks, filter="latest", per_page=_PAGE)
            checks = [check async for page in pages for check in page.check_runs]
        except TurnkeeperError as error:
            # A fine-grained token may be unable to read check runs, and yet read the jobs of Actions.
            if not has_status(error, 403):
                raise
            jobs = await self._list_jobs(commit)
            checks = [_Check(job.id, job.name, job.conclusion, _App(_ACTIONS), _Output()) for job in jobs]
        return [check for check in checks if check.conclusion in _FAILED]

    async def _list_jobs(self, commit: str) -> list[_Job]:
        runs = f"{self._root}/actions/runs"
        return [
            job
            async for page in self._api.iterate_pages(runs, _Runs, head_sha=commit, per_page=_PAGE)
            for run in page.workflow_runs
            async for jobs in self._api.iterate_pages(f"{runs}/{run.id}/jobs", _Jobs, per_page=_PAGE)
            for job in jobs.jobs
        ]

    async def _read_job_log(self, check: _Check) -> str:
        if check.app != _App(_ACTIONS):
            return ""
        try:
            log = _LOG_TIME.sub("", await self._api.read_tail(f"{self._root}/actions/jobs/{check.id}/logs"))
        except TurnkeeperError as error:
            # The token may not read logs, or this one has expired.
            if has_status(error, 403, 404, 410):
                return ""
            raise
        # What follows is the runner's clean-up.
        failure = _UP_TO_LAST_ERROR.match(log)
        return failure[0] if failure else log

    async def _read_report(self, check: _Check) -> str:
        """Return what a check run says of itself, with the first page of its notes on lines."""
        lines = [check.output.summary, check.output.text]
        if check.output.annotations_count:
            path = f"{self._root}/check-runs/{check.id}/annotations"
            notes = await self._api.get(path, list[_Annotation], per_page=_PAGE)
            lines += [f"{note.path}:{note.start_line}: {note.message or ''}" for note in notes]
        return "\n".join(filter(None, lines))
