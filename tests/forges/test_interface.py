"""What every forge does. Add another to `hosted`."""

import asyncio
from dataclasses import replace

import msgspec
import pytest
from forges.fixtures import on_gitea
from support import eventually, refused

from turnkeeper.forges.base import CiFailure
from turnkeeper.forges.finding import open_forge
from turnkeeper.settings import ForgeSettings, Settings

run = asyncio.run


@pytest.fixture(scope="module", params=[pytest.param("gitea", marks=on_gitea), "github"])
def hosted(request):
    return request.getfixturevalue(request.param).create_repository()


@pytest.fixture
def forge(hosted, tmp_path, monkeypatch):
    monkeypatch.setenv(hosted.settings["token_env"], hosted.token)
    settings = Settings(home=tmp_path, forges={"test": msgspec.convert(hosted.settings, ForgeSettings)})
    return run(open_forge(settings, hosted.url))


def test_it_knows_who_may_write(forge):
    users = ("owner", "bot", "writer", "reader", "nobody", "")
    assert [user for user in users if run(forge.can_write(user))] == ["owner", "bot", "writer"]


def test_issues_come_with_their_comments_and_label_events_from_every_page(hosted, forge):
    numbers = [hosted.open_issue(f"Issue {index}", "Its text") for index in range(6)]
    for number in numbers[:5]:
        hosted.set_label(number, "agent")
    hosted.close(numbers[4])
    first = numbers[0]
    for index in range(4):
        hosted.comment(first, f"Comment {index}", by="reader")
    hosted.remove_label(first, "agent", by="owner")
    hosted.set_label(first, "agent", by="bot")

    assert [issue.number for issue in run(forge.list_issues("agent"))] == numbers[:4]
    assert run(forge.list_issues("no such label")) == []
    issue = run(forge.read_issue(first))
    assert (issue.title, issue.body, issue.author, issue.labels) == (
        "Issue 0",
        "Its text",
        "reader",
        ("agent",),
    )
    assert not run(forge.read_issue(numbers[4])).is_open
    added = run(forge.add_comment(first, "Ours"))
    comments = run(forge.list_comments(first))
    assert [comment.body for comment in comments] == [*(f"Comment {index}" for index in range(4)), "Ours"]
    assert (comments[0].author, comments[-1].id) == ("reader", added.id)
    events = [(event.label, event.actor, event.added) for event in run(forge.list_label_events(first))]
    assert events == [("agent", "writer", True), ("agent", "owner", False), ("agent", "bot", True)]


def test_a_pull_request_is_opened_found_reviewed_and_merged(hosted, forge):
    head = hosted.add_file("work/one", "one.txt", "a\nb\n", start="main")
    assert run(forge.find_pull("work/one", head)) is None
    base = run(forge.read_default_branch())
    pull = run(forge.open_pull(branch="work/one", base=base, title="One", body="Text", draft=False))
    assert (base, pull.state, pull.draft, pull.head) == ("main", "open", False, head)
    assert run(forge.find_pull("work/one", head)) == pull
    assert run(forge.find_pull("work/one", "0" * 40)) is None
    with refused("forge_refused"):
        run(forge.open_pull(branch="work/one", base=base, title="Again", body="", draft=False))

    hosted.review(pull.number, "commented", "Hm", by="reader")
    hosted.review(pull.number, "commented", "Mine", by="bot")
    hosted.review(pull.number, "pending", "Unsent", [("one.txt", 1, "Not yet")], by="bot")
    hosted.review(pull.number, "approved", "Fine", by="owner")
    hosted.review(pull.number, "changes_requested", "No", [("one.txt", 2, "Not b")])
    reviews = run(forge.list_reviews(pull.number))
    assert [(review.author, review.verdict, review.body) for review in reviews] == [
        ("reader", "commented", "Hm"),
        ("bot", "commented", "Mine"),
        ("owner", "approved", "Fine"),
        ("writer", "changes_requested", "No"),
    ]
    (line,) = run(forge.list_line_comments(pull.number, reviews[-1].id))
    assert (line.path, line.line, line.body) == ("one.txt", 2, "Not b")
    assert "+b" in line.hunk

    hosted.merge(pull.number)
    eventually(lambda: run(forge.read_pull(pull.number)).state == "merged")
    assert run(forge.find_pull("work/one", head)) == replace(pull, state="merged")


def test_a_draft_is_one_and_only_the_latest_status_of_each_name_counts(hosted, forge):
    head = hosted.add_file("work/two", "two.txt", "a\n", start="main")
    pull = run(forge.open_pull(branch="work/two", base="main", title="Two", body="", draft=True))
    assert pull.draft
    run(forge.mark_ready(pull.number))
    assert not run(forge.read_pull(pull.number)).draft
    hosted.set_label(pull.number, "on-pulls")
    assert run(forge.list_issues("on-pulls")) == []
    hosted.set_status(head, "lint", "failure", "Two errors")
    for name, state in (
        ("a", "failure"),
        ("a", "success"),
        ("b", "pending"),
        ("c", "success"),
        ("d", "error"),
    ):
        hosted.set_status(head, name, state)
    assert set(run(forge.list_ci_failures(head))) == {CiFailure("lint", "Two errors"), CiFailure("d", "")}
    assert run(forge.read_ci_log(head, "lint")) == ""
    hosted.close(pull.number)
    assert run(forge.read_pull(pull.number)).state == "closed"


def test_a_wrong_token_is_refused_and_not_shown(forge):
    with refused("forge_unauthorized") as caught:
        run(type(forge)(replace(forge.remote, token="wrong-token-123")).read_default_branch())
    assert "wrong-token-123" not in str(caught.value)
