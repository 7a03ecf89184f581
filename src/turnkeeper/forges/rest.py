"""The part of GitHub's REST API that Gitea has too."""

from datetime import datetime
from urllib.parse import quote

from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.forges.base import Comment, Issue, Remote
from turnkeeper.forges.http import Api, has_status


class User(Struct):
    login: str


class Label(Struct):
    name: str


class Authored(Struct, kw_only=True):
    id: int
    # None once the account has been deleted.
    user: User | None = None
    body: str | None = None

    @property
    def author(self) -> str:
        return self.user.login if self.user else ""

    @property
    def text(self) -> str:
        return self.body or ""


class RestIssue(Authored, kw_only=True):
    number: int
    html_url: str
    title: str
    state: str
    labels: list[Label | str] | None = None
    updated_at: datetime
    pull_request: dict[str, object] | None = None

    def convert(self) -> Issue:
        return Issue(
            number=self.number,
            url=self.html_url,
            title=self.title,
            body=self.text,
            author=self.author,
            labels=tuple(label if isinstance(label, str) else label.name for label in self.labels or ()),
            is_open=self.state == "open",
            is_pull=self.pull_request is not None,
            updated_at=self.updated_at,
        )


class RestComment(Authored, kw_only=True):
    created_at: datetime
    updated_at: datetime

    def convert(self) -> Comment:
        return Comment(self.id, self.author, self.text, self.created_at, self.updated_at)


class _Permission(Struct):
    permission: str


class _Repository(Struct):
    default_branch: str


class RestForge:
    """`page_size` is the query that asks for the largest pages."""

    def __init__(self, remote: Remote, api: Api, page_size: dict[str, int]) -> None:
        self.remote = remote
        self._api = api
        self._root = f"/repos/{remote.path}"
        self._page_size = page_size

    async def read_default_branch(self) -> str:
        return (await self._api.get(self._root, _Repository)).default_branch

    async def can_write(self, user: str) -> bool:
        if not user:
            return False
        try:
            path = f"{self._root}/collaborators/{quote(user, safe='')}/permission"
            return (await self._api.get(path, _Permission)).permission in ("write", "admin", "owner")
        except TurnkeeperError as error:
            if has_status(error, 404):
                return False
            raise

    async def list_issues(self, label: str) -> list[Issue]:
        # A filter is split at commas, and Gitea ignores one that names no label of the repository's own.
        query = {} if "," in label else {"labels": label}
        found = await self._api.list_all(
            f"{self._root}/issues", list[RestIssue], state="open", **self._page_size, **query
        )
        issues = {issue.number: issue.convert() for issue in found}
        return [issue for _, issue in sorted(issues.items()) if issue.has_label(label) and not issue.is_pull]

    async def read_issue(self, number: int) -> Issue:
        return (await self._api.get(f"{self._root}/issues/{number}", RestIssue)).convert()

    async def list_comments(self, number: int) -> list[Comment]:
        path = f"{self._root}/issues/{number}/comments"
        return [
            each.convert() for each in await self._api.list_all(path, list[RestComment], **self._page_size)
        ]

    async def add_comment(self, number: int, body: str) -> Comment:
        path = f"{self._root}/issues/{number}/comments"
        return (await self._api.post(path, RestComment, {"body": body})).convert()
