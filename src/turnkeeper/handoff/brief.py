"""HANDOFF.md, for a person or an agent. What is unknown says so, and only a completed turn is done."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from turnkeeper.api.handoff import Author, Contents, NewHandoff
from turnkeeper.formatting import escape_controls, shorten
from turnkeeper.handoff.summary import SessionSummary, Step

MAX_LISTED = 50
_MAX_SPAN = 600

_AUTHORS: dict[Author, str] = {
    "agent": "The agent's (changed during its turns)",
    "user": "The user's (changed outside the session's turns)",
    "both": "Changed by both",
    "unknown": "Author unknown",
}
_NOTHING_OPEN = "Unknown: no unfinished turn or step is recorded, which does not show that the goal is met."
_NEVER_HELD = (
    "Logins, keys and environment variables.",
    "Ignored files and the contents of submodules; other branches, tags and git's config.",
    "The session's permissions, approvals, MCP servers, skills and instructions.",
)


def _quote_inline(text: str) -> str:
    """Put someone else's text on one line, where it cannot pose as a heading, a link or a step."""
    line = escape_controls(text.strip("\n")).replace("\n", "\\n")
    line = shorten(line, _MAX_SPAN)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"`{line}`" if fence == "`" else f"{fence} {line} {fence}"


def _quote_block(text: str) -> str:
    return "\n".join(f"    {line}" for line in escape_controls(text).splitlines())


def _format_bullets(items: Sequence[str], otherwise: str = "", *, latest: bool = False) -> str:
    shown = list(items[-MAX_LISTED:] if latest else items[:MAX_LISTED])
    if (more := len(items) - len(shown)) > 0:
        shown = [f"({more:,} earlier)", *shown] if latest else [*shown, f"({more:,} more, in handoff.json)"]
    return "\n".join(f"- {item}" for item in shown) or otherwise


def write_brief(contents: Contents, account: SessionSummary, new: NewHandoff) -> str:
    sections = {
        "Goal": _quote_block(contents.goal) if contents.goal else "Unknown.",
        "Done": _format_bullets(
            list(_list_done(account, new)), "Unknown: no turn is recorded as completed.", latest=True
        ),
        "Not done": _format_bullets(list(_list_not_done(account, new)), _NOTHING_OPEN, latest=True),
        "Next step": _describe_next_step(account, new),
        "Notes": "\n\n".join(map(_quote_block, new.notes)),
        "Changes": "\n\n".join(_list_changes(contents)),
        "Tests": _describe_tests(contents, account),
        "Not in this file": _describe_left_out(contents),
    }
    session = contents.session
    origin = (
        f"the session {_quote_inline(session.name or session.id)}" if session else "a folder, with no session"
    )
    parts = ["# Handoff", f"Made at {contents.created_at} from {origin}."]
    parts += [f"## {title}\n\n{text}" for title, text in sections.items() if text]
    return "\n\n".join(parts) + "\n"


def _describe_step(step: Step, new: NewHandoff, status: str, label: str) -> str:
    lines = [f"Turn {step.number} {status}."]
    if new.history:
        lines += [
            f"{name}: {_quote_inline(text)}"
            for name, text in (("Asked", step.asked), (label, step.outcome))
            if text
        ]
    return "\n  ".join(lines)


def _list_done(account: SessionSummary, new: NewHandoff) -> Iterator[str]:
    for step in account.steps.values():
        if step.status == "completed":
            yield _describe_step(step, new, "completed", "The agent reported")
    for item in account.plan if new.history else ():
        if item.status == "completed":
            yield f"Marked complete in the agent's plan: {_quote_inline(item.step)}"


def _list_not_done(account: SessionSummary, new: NewHandoff) -> Iterator[str]:
    wording = {
        "queued": "was queued and never ran; it will not run after a resume",
        "lost": "was lost; what it did is unknown",
        "interrupted": "was interrupted",
        "timed_out": "timed out",
    }
    for step in account.steps.values():
        if step.status != "completed":
            yield _describe_step(step, new, wording.get(step.status, "failed"), "Reason")
    for item in account.plan:
        if item.status != "completed":
            yield f"Open in the agent's plan: {_quote_inline(item.step) if new.history else 'a step'}"


def _describe_next_step(account: SessionSummary, new: NewHandoff) -> str:
    if new.next:
        return _quote_block(new.next)
    open_item = next((item for item in account.plan if item.status != "completed"), None)
    if open_item and new.history:
        return f"None was given. The agent's plan goes on with {_quote_inline(open_item.step)}."
    if unfinished := list(
        takewhile(lambda step: step.status != "completed", reversed(account.steps.values()))
    ):
        return f"Unknown. Turn {unfinished[-1].number} did not complete: look at what it left first."
    return "Unknown."


def _list_changes(contents: Contents) -> Iterator[str]:
    if contents.repository:
        branch = f"the branch {_quote_inline(contents.branch)}" if contents.branch else "a detached HEAD"
        needs = ", ".join(base[:12] for base in contents.bases)
        yield (
            f"On {branch}, {f'at {contents.head[:12]}' if contents.head else 'before its first commit'}. "
            + (f"It needs a clone that has {needs}." if needs else "All its commits are in this file.")
        )
    else:
        yield "The folder is not a git repository, so every file counts as new."
    if contents.commits:
        yield "### Commits in this file, newest first"
        yield _format_bullets(
            [f"{commit.id[:12]} {_quote_inline(commit.subject)}" for commit in contents.commits]
        )
    for author, title in _AUTHORS.items():
        if changes := [change for change in contents.changes if change.author == author]:
            yield f"### {title}"
            yield _format_bullets([f"{_quote_inline(change.path)}: {change.wording}" for change in changes])
    if not contents.changes:
        yield "Nothing is uncommitted."


def _describe_tests(contents: Contents, account: SessionSummary) -> str:
    runs = [f"{_quote_inline(run.command)}: {run.outcome}" for run in account.tests.values()]
    if check := contents.check:
        runs.append(
            f"{_quote_inline(check.command)}: {check.outcome}, run on this very work as it was handed off"
        )
    if not runs:
        return "Unknown: no command that looks like a test run is recorded."
    caveat = "Oldest first. An exit code is that of the whole command line, and files may have changed since."
    return f"{caveat}\n\n{_format_bullets(runs, latest=True)}"


def _describe_left_out(contents: Contents) -> str:
    general = [*_NEVER_HELD, *([] if contents.history else ["The conversation."])]
    # There can be many ignored files, and they must not push the rest off the list.
    named = sorted(contents.left_out, key=lambda item: item.reason == "ignored")
    return _format_bullets([*general, *(f"{_quote_inline(item.path)}: {item.reason}" for item in named)])
