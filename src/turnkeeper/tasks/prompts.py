"""The words that a task sends to its agent, and puts in its commits."""

import re
import textwrap

from turnkeeper.api.sessions import Input, TextPart, parts_of, text_of
from turnkeeper.api.tasks import NewTask
from turnkeeper.formatting import escape_controls, join_names, shorten, strip_colour
from turnkeeper.tasks.record import AttemptRecord, CandidateRecord, TaskRecord

TRAILER = "Turnkeeper-Task"
_SUBJECT_WIDTH = 72
_MAX_BODY = 4000
# When a commit is merged, a forge closes the issue that follows one of these words.
_CLOSING_WORD = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?|reopen(?:s|ed)?):?\s+(?=[\w./-]*[#!]\d|GH-\d|\S+/issues/\d)",
    re.I,
)
_CUT_SHORT = (
    "Your last turn was cut short by a fault that was not yours. Look at the files, since some of the work "
    "may be done, and go on from there. You were asked:"
)


def write_instructions(request: NewTask) -> str:
    """Return the standing instructions that tell an agent how its work is judged."""
    lines = [
        "You work unattended, so decide for yourself rather than ask. When your turn ends, all the files "
        "that git does not ignore are committed for you: remove scratch files, and do not commit. "
        "Your last message goes into the commit message, so say briefly what you changed and why."
    ]
    if request.check:
        lines.append(
            "The work is done when this command passes in a fresh checkout of that commit, which has "
            f"none of your ignored or temporary files:\n{request.check}"
        )
    if request.protect:
        lines.append(f"Do not change, add or delete these paths: {', '.join(request.protect)}")
    return "\n\n".join(lines)


def write_prompt(request: NewTask, candidate: CandidateRecord, message: str | None) -> Input:
    """Return the input of the candidate's next turn. `message` is what a person said in a retry."""
    attempt = candidate.attempt
    earlier = [each for each in candidate.attempts[:-1] if each.has_begun]
    previous = earlier[-1] if earlier else None
    opening = [_CUT_SHORT] if attempt.faults else []
    # The agent has not heard of a move that needed no turn.
    moved = previous if previous and not previous.turn_id and attempt.conflicts is None else attempt
    closing = [_describe_move(moved), _describe_failure(request, previous), message]
    if previous and not any(closing):
        closing = ["Go on with the task."]
    after = [text for text in closing if text]
    # Only a turn that completed is sure to have put the task into the thread.
    if any(each.ready_at for each in earlier):
        return "\n\n".join([*opening, *after])
    if isinstance(request.input, str):
        return "\n\n".join([*opening, request.input, *after])
    before = [TextPart(text=text) for text in opening]
    return [*before, *parts_of(request.input), *(TextPart(text=text) for text in after)]


def _describe_failure(request: NewTask, attempt: AttemptRecord | None) -> str | None:
    if attempt and attempt.outcome == "refused":
        return f"Your work was not committed. {attempt.reason} Put that right, and keep the rest."
    if attempt and attempt.outcome == "failed" and attempt.check:
        return (
            f"{attempt.reason} It ran in a fresh checkout of your work. Find the cause and fix it.\n\n"
            f"$ {request.check}\n{strip_colour(attempt.check.output)}"
        )
    return None


def _describe_move(attempt: AttemptRecord) -> str | None:
    if attempt.conflicts is None:
        return None
    moved = "Your work has been moved onto a newer commit, which is now HEAD."
    if attempt.conflicts:
        return f"{moved} Resolve the conflicts in {join_names(attempt.conflicts, 100)}."
    return moved


def write_commit_message(task: TaskRecord, candidate: CandidateRecord, asked: str | None) -> str:
    """Return what was asked as the subject, and the agent's replies as the body.

    `asked` replaces the task's prompt for a commit that follows a delivered one.
    """
    subject = write_subject(asked or text_of(task.request.input), task.name)
    attempts = candidate.attempts if candidate.parent == candidate.base else candidate.counted
    body = disarm_closing_words(shorten(join_replies(attempts), _MAX_BODY))
    paragraphs = (subject, body, f"{TRAILER}: {task.name}")
    return escape_controls("\n\n".join(filter(None, paragraphs))) + "\n"


def disarm_closing_words(text: str) -> str:
    """Reword "Fixes #7", so that the text names the issue and does not close it."""
    return _CLOSING_WORD.sub(r"\g<0>issue ", text)


def write_subject(asked: str, fallback: str) -> str:
    first_line = asked.strip().partition("\n")[0]
    subject = textwrap.shorten(first_line, _SUBJECT_WIDTH, placeholder="...").strip(".") or fallback
    return subject[0].upper() + subject[1:]


def join_replies(attempts: list[AttemptRecord]) -> str:
    return "\n\n".join(dict.fromkeys(filter(None, (attempt.reply.strip() for attempt in attempts))))
