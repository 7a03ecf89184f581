"""What only GitHub has. test_interface.py has the rest."""

import asyncio
import time
from datetime import timedelta

import pytest
from jsonschema import ValidationError
from support import refused

from turnkeeper.forges.base import CiFailure, Remote
from turnkeeper.forges.github import GitHub, find_api_urls

run = asyncio.run

COMMIT = "a" * 40
LOG = """\
\ufeff2027-01-04T10:00:00.1234567Z ##[group]Run pytest
2027-01-04T10:00:01.1234567Z FAILED test_cart.py
2027-01-04T10:00:02.1234567Z ##[error]Process completed with exit code 1.
2027-01-04T10:00:03.1234567Z Post job cleanup.
"""
FAILURE = "##[group]Run pytest\nFAILED test_cart.py\n##[error]Process completed with exit code 1."


@pytest.fixture
def hosted(github):
    return github.create_repository()


@pytest.fixture
def forge(github, hosted):
    return GitHub(Remote(github.url, hosted.path, hosted.token))


def test_each_kind_of_host_has_its_own_addresses():
    assert find_api_urls("https://github.com") == ("https://api.github.com", "https://api.github.com/graphql")
    assert find_api_urls("https://acme.ghe.com")[0] == "https://api.acme.ghe.com"
    assert find_api_urls("https://git.example") == (
        "https://git.example/api/v3",
        "https://git.example/api/graphql",
    )


def test_failed_checks_and_statuses_come_with_a_log_or_a_report(hosted, forge):
    hosted.add_check(COMMIT, "flaky", "failure", log="Old")
    for name, conclusion in (("flaky", "success"), ("running", None), ("dropped", "cancelled")):
        hosted.add_check(COMMIT, name, conclusion, log="Other")
    hosted.add_check(COMMIT, "test", "failure", log=LOG)
    hosted.add_check(COMMIT, "expired", "timed_out", log="", summary="Too slow")
    note = {"path": "cart.py", "start_line": 7, "message": "Unused name"}
    hosted.add_check(COMMIT, "lint", "failure", title="1 error", summary="Ruff", annotations=[note])
    hosted.set_status(COMMIT, "legacy", "error", "Broken")

    failures = {"legacy": "Broken", "test": "", "expired": "", "lint": "1 error"}
    assert run(forge.list_ci_failures(COMMIT)) == [CiFailure(*each) for each in failures.items()]
    logs = [run(forge.read_ci_log(COMMIT, name)) for name in failures]
    assert logs == ["", FAILURE, "Too slow", "Ruff\ncart.py:7: Unused name"]

    hosted.may_read_checks = False
    assert [failure.name for failure in run(forge.list_ci_failures(COMMIT))] == ["legacy", "test", "expired"]
    assert run(forge.read_ci_log(COMMIT, "test")) == FAILURE


def test_an_unchanged_page_costs_a_304_and_a_full_one_can_gain_a_successor(github, hosted, forge):
    number = hosted.open_issue("Paged")
    for text in "abc":
        hosted.comment(number, text)
    first = run(forge.list_comments(number))
    github.answered.clear()
    assert run(forge.list_comments(number)) == first
    hosted.comment(number, "d")
    assert [comment.body for comment in run(forge.list_comments(number))] == list("abcd")
    assert [status for _, status in github.answered] == [304, 304, 200]


def test_a_new_page_is_found_even_if_a_304_has_no_links(github, hosted, forge, monkeypatch):
    monkeypatch.setattr(github, "page_size", 100)
    monkeypatch.setattr(github, "repeats_links", False)
    number = hosted.open_issue("Paged")
    for count in (100, 101):
        while len(hosted.list_comments(number)) < count:
            hosted.comment(number, "More")
        assert len(run(forge.list_comments(number))) == count


@pytest.mark.parametrize(
    ("user", "status", "headers", "message"),
    [
        ("owner", 403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": 2**32}, "API rate limit exceeded"),
        ("writer", 403, {"retry-after": "600"}, "You have exceeded a secondary rate limit"),
        ("reader", 429, {}, "Too many requests"),
    ],
)
def test_no_request_is_sent_during_a_rate_limit(github, hosted, user, status, headers, message):
    forge = GitHub(Remote(github.url, hosted.path, github.tokens[user]))
    github.answered.clear()
    github.interruptions.append((status, headers, {"message": message}))
    for _ in range(2):
        # Not as a token that may not read checks, which also gets a 403.
        with refused("forge_rate_limited") as caught:
            run(forge.read_ci_log(COMMIT, "test"))
    assert caught.value.problem.context["until"] > time.time()
    assert len(github.answered) == 1


def test_an_edit_is_told_from_other_changes_to_an_issue(github, hosted, forge, monkeypatch):
    def may_be_edited(number):
        issue = run(forge.read_issue(number))
        return run(forge.may_be_edited_since(issue, issue.updated_at - timedelta(minutes=1)))

    commented, edited, renamed = numbers = [hosted.open_issue("Title", "Body") for _ in range(3)]
    hosted.comment(commented, "Me too", by="reader")
    hosted.edit_issue(edited, body="Other")
    hosted.edit_issue(renamed, title="Other")
    assert list(map(may_be_edited, numbers)) == [False, True, True]
    monkeypatch.setattr(github, "has_graphql", False)
    assert may_be_edited(commented)


def test_the_description_refuses_what_github_does_not_have(github_description):
    pulls = github_description.find_operation("POST", "/repos/{owner}/{repo}/pulls")
    issues = github_description.find_operation("GET", "/repos/{owner}/{repo}/issues")
    for check, *arguments in (
        (github_description.check_request, pulls, {}, {"head": "a"}),
        (github_description.check_request, pulls, {}, {"head": "a", "base": "b", "wip": True}),
        (github_description.check_request, issues, {"state": "new"}, None),
        (github_description.check_request, issues, {"limit": "1"}, None),
        (github_description.complete_answer, pulls, 201, {"state": "merged"}),
        (github_description.complete_answer, issues, 200, [{"user": {"login": 1}}]),
    ):
        with pytest.raises((ValidationError, KeyError)):
            check(*arguments)
