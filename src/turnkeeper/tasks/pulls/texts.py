"""The words that are posted on a forge.

What a user, a model or a command wrote goes in a code block. There it mentions nobody, closes no issue and
loads no image.
"""

import textwrap

from turnkeeper.api.errors import Problem
from turnkeeper.api.sessions import text_of
from turnkeeper.api.tasks import SUCCESSFUL
from turnkeeper.formatting import escape_controls, fence, shorten, strip_colour
from turnkeeper.redaction import Redactor
from turnkeeper.tasks.prompts import join_replies, write_subject
from turnkeeper.tasks.pulls.record import PullRecord
from turnkeeper.tasks.record import TaskRecord

# Three blocks stay well under the 65,536 characters that GitHub takes.
_MAX_BLOCK = 4000
_MAX_LINE = 100
_CHECK_LINES = 40
# Ends a warning that a push disproves.
BASE_UNPUSHED = "seems not to be pushed. The pull request cannot open until it is."


def write_title(task: TaskRecord, pull: PullRecord) -> str:
    return pull.request.title or escape_controls(write_subject(text_of(task.request.input), task.name))


def write_description(task: TaskRecord, pull: PullRecord, redactor: Redactor) -> str:
    winner = task.winner
    closes = pull.request.closes
    paragraphs = [
        _warn_unless_passed(task),
        "### Request",
        _quote_prose(text_of(task.request.input), redactor),
        "### Summary",
        _quote_prose(join_replies(winner.attempts) or "The agent gave none.", redactor),
        "### Check",
        _describe_check(task, redactor),
        f"Closes #{closes}" if closes else "",
        f"Opened by Turnkeeper for the task `{task.name}`, at {winner.commit}. Comments report later work.",
    ]
    return "\n\n".join(filter(None, paragraphs))


def write_reply(task: TaskRecord, pull: PullRecord, refusal: Problem | None, redactor: Redactor) -> str:
    """Say what became of the latest work. It ends with the mark of `reply_key`."""
    winner = task.winner
    if refusal:
        # The detail may name the server's folders.
        outcome = (
            f"**Nothing was pushed.** {refusal.title}. `turnkeeper task show {task.name}` has the cause."
        )
    elif pull.has_unreported_push:
        outcome = f"Pushed {pull.pushed}. {_warn_unless_passed(task)}".strip()
    elif winner.status in SUCCESSFUL:
        outcome = "Nothing was changed."
    else:
        outcome = f"**Nothing was pushed,** since the work ended as `{winner.status}`."
    replies = join_replies(winner.counted)
    is_last = pull.in_round and not pull.rounds_left
    paragraphs = [
        outcome,
        _quote_prose(replies, redactor) if replies else "",
        _describe_check(task, redactor),
        f"This was the last round. `turnkeeper task pr {task.name}` allows more." if is_last else "",
        write_mark(pull),
    ]
    return "\n\n".join(filter(None, paragraphs))


def write_mark(pull: PullRecord) -> str:
    return f"<!-- turnkeeper {pull.reply_key} -->"


def _warn_unless_passed(task: TaskRecord) -> str:
    """Name the commit, so that the words stay true after a later push."""
    winner = task.winner
    commit = (winner.commit or "")[:12]
    if winner.status == "unchecked":
        return f"**{commit} is unchecked:** its task had no check."
    if winner.status != "passed":
        return f"**{commit} did not pass:** its task ended as `{winner.status}`."
    return ""


def _describe_check(task: TaskRecord, redactor: Redactor) -> str:
    attempt = task.winner.attempt
    lines = [attempt.reason or ""]
    if attempt.check:
        output = redactor.text(strip_colour(attempt.check.output))[-_MAX_BLOCK:]
        lines += ["", f"$ {shorten(task.request.check or '', 500)}", *output.splitlines()[-_CHECK_LINES:]]
    elif attempt.outcome == "error":
        lines = [f"The work met an error. `turnkeeper task show {task.name}` has it."]
    return fence(escape_controls(redactor.text("\n".join(lines))))


def _quote_prose(text: str, redactor: Redactor) -> str:
    # Redacted first, since a cut or a line break could hide a secret from the redactor.
    lines = escape_controls(shorten(redactor.text(strip_colour(text)), _MAX_BLOCK)).split("\n")
    wrapped = (
        textwrap.fill(line, _MAX_LINE, break_long_words=False, break_on_hyphens=False) for line in lines
    )
    return fence("\n".join(wrapped))
