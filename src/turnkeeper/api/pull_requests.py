"""The bodies and answers for a task's pull request."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from turnkeeper.api.patterns import matching
from turnkeeper.api.sessions import Body

PullRequestState = Literal["open", "merged", "closed"]

DEFAULT_ROUNDS = 5

BranchName = Annotated[
    str,
    matching(r"^(?![-/.])(?!.*(\.\.|@\{))[^\x00-\x20\x7f~^:?*\[\\]+\Z", "a branch's name", max_length=255),
]
Base = Annotated[
    BranchName, Meta(description="By default, the branch that it started from, or else the forge's default")
]
Title = Annotated[str, matching(r"^(?=\s*\S)[^\x00-\x1f]+\Z", "one line of text", max_length=200)]
CommitId = Annotated[str, matching(r"^[0-9a-f]{7,64}\Z", "7 or more digits of a commit's id")]
Rounds = Annotated[int, Meta(ge=0, le=100, description="How often it answers reviews and failed CI; 5")]


class NewPullRequest(Body, frozen=True, kw_only=True):
    base: Base | None = None
    title: Annotated[Title, Meta(description="By default, the first line of the input")] | None = None
    draft: Annotated[bool, Meta(description="Opens a draft, even if the task fails")] = False
    closes: Annotated[int, Meta(ge=1, lt=2**53, description="The issue that merging it closes")] | None = None
    rounds: Rounds | None = None


class Publish(NewPullRequest, frozen=True, kw_only=True):
    allow_ci: Annotated[bool, Meta(description="Pushes this commit's changes to CI definitions")] = False
    commit: Annotated[CommitId, Meta(description="Refuses if the task is at another")] | None = None


class PullRequest(Struct, frozen=True, kw_only=True):
    url: str
    number: int
    state: PullRequestState
    draft: Annotated[bool, Meta(description="On Gitea, its title begins with `WIP:`")]
    commit: Annotated[str, Meta(description="The last that was pushed")]
    rounds: Annotated[int, Meta(description="How often it has taken up reviews and failed CI")]
    rounds_left: int
