"""How things read to a person, in the terminal and in the console alike."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from turnkeeper.api.changes import Skipped
from turnkeeper.api.options import CODEX
from turnkeeper.api.sessions import Approval

# grep and gcc follow each colour with "erase to the end of the line".
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# Control characters, and those that reverse the direction of text, are shown as their codes.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDE_GRANTS = {"network": "the network", "escalated": "write anywhere"}


def escape_controls(text: str) -> str:
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def strip_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def fence(text: str, language: str = "text") -> str:
    """Return a Markdown code block that the text cannot end."""
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks}{language}\n{text.rstrip()}\n{ticks}"


def format_duration(seconds: float) -> str:
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def shorten(text: str, limit: int, mark: str = " [cut]") -> str:
    """Keep the first `limit` characters, and mark the cut."""
    return text if len(text) <= limit else text[:limit] + mark


def unwrap_shell(command: str, *, any_shell: bool = False, limit: int | None = 10_000) -> str:
    """Return a command without the `/bin/bash -c` that Codex puts round it."""
    try:
        words = shlex.split(command) if limit is None or len(command) < limit else []
    except ValueError:
        return command
    if len(words) != 3 or not words[0].endswith("sh") or words[1] not in ("-c", "-lc"):
        return command
    return words[2] if any_shell or words[0].startswith(("/bin/", "/usr/bin/")) else command


def to_diff_lines(change: Mapping[str, Any]) -> list[str]:
    # For a new or a deleted file, Codex gives the content and not a diff.
    mark = {"add": "+", "delete": "-"}.get(change["kind"], "")
    # Not `splitlines`: after a form feed, say, the rest of an added line would pass for a removed one.
    text = str(change["diff"] or "").replace("\r\n", "\n")
    if moved_to := change.get("moved_to"):
        # Codex's own trailer is no line of the file.
        text = text.removesuffix(f"\n\nMoved to: {moved_to}")
    return [mark + line for line in text.removesuffix("\n").split("\n")] if text else []


# Begins the input that answers a question which the model asked without stopping.
ANSWER_HEADING = "In answer to your question:"


def format_answer(approval: Approval, answers: dict[str, Any]) -> str:
    """Return a person's answers as a message to the model, each under its question."""
    paragraphs = [ANSWER_HEADING]
    for question in approval.questions:
        given = answers[question["id"]]
        text = ", ".join(map(str, given)) if isinstance(given, list) else given
        paragraphs.append(f"> {question['question']}\n{text}")
    return "\n\n".join(paragraphs)


def get_form_fields(approval: Approval) -> dict[str, dict[str, Any]]:
    """Return what a question or a form asks for, by name, each as JSON Schema."""
    if approval.schema:
        return dict(approval.schema.get("properties", {}))
    return {
        question["id"]: {
            "type": "string",
            "title": question.get("question"),
            "examples": [option.get("label") for option in question.get("options") or ()],
            "writeOnly": question.get("isSecret"),
        }
        for question in approval.questions
    }


def describe_grants(grants: dict[str, Any]) -> list[str]:
    """Return what approving gives, in words."""
    paths = [f"{access} {path}" for access in ("read", "write") for path in grants.get(access, ())]
    return paths + [words for name, words in _WIDE_GRANTS.items() if grants.get(name)]


def format_size(size: int) -> str:
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size} B"


def join_names(names: list[str], limit: int = 10) -> str:
    """Join names for a sentence, counting those past the limit."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def describe_skipped(skipped: list[Skipped]) -> str:
    return join_names([f"{item.path} ({item.reason})" for item in skipped])


def pluralize(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def name_agent(runner_name: str) -> str:
    """Return what to call the agent that is this runner."""
    return "Codex" if runner_name == CODEX else runner_name
