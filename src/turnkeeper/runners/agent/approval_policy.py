"""Which of an agent's requests are settled without a person."""

import shlex
from itertools import chain, groupby
from typing import Literal

from turnkeeper import clock
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import Approval, Verdict
from turnkeeper.journal.codex.approvals import grant_key
from turnkeeper.journal.decisions import Answered
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings

# The model picks the shell, and could pick a script of its own named `bash`.
_SHELLS = {
    f"{folder}/{shell}"
    for folder in ("/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
    for shell in ("sh", "bash", "zsh", "dash")
}
_OPERATORS = set(";&|<>()")
_JOINERS = ("&&", "||", ";")


def split_commands(command: str) -> list[list[str]] | None:
    """Return the words of each simple command in a list; None if the shell could run anything else."""
    try:
        words = shlex.split(command)
        if len(words) != 3 or words[0] not in _SHELLS or words[1] not in ("-c", "-lc"):
            return None
        if set(words[2]) & set("$`\n\r\\"):
            return None
        lexer = shlex.shlex(words[2], posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        words = list(lexer)
    except ValueError:
        return None
    commands = [list(group) for joins, group in groupby(words, _JOINERS.__contains__) if not joins]
    return None if any(word and set(word) <= _OPERATORS for word in chain(*commands)) else commands


def is_listed(command: str, prefixes: list[str]) -> bool:
    """Tell whether every command in a script begins with one of the prefixes."""
    listed = list(map(shlex.split, prefixes))
    matches = [
        any(words[: len(prefix)] == prefix for prefix in listed) for words in split_commands(command) or ()
    ]
    return bool(matches) and all(matches)


def automatic_answer(
    approval: Approval, decision: Literal["approve", "deny"], by: str, reason: str
) -> Answered:
    return Answered(approval.id, Verdict(decision=decision, by=by), reason)


def deny_if_overdue(
    writer: SessionWriter, settings: Settings, approval: Approval, received_at: float
) -> Answered | None:
    if clock.now(writer.state.clock) - received_at <= settings.approval_timeout:
        return None
    reason = f"Nobody answered in {settings.approval_timeout:g} seconds."
    return automatic_answer(approval, "deny", "timeout", reason)


def standing_answer(approval: Approval, options: Options, granted: list[str]) -> Answered | None:
    if grant_key(approval) in granted:
        return automatic_answer(
            approval, "approve", "session", "It was approved for the rest of the session."
        )
    if approval.kind == "command" and is_listed(approval.command or "", options.allow):
        return automatic_answer(approval, "approve", "allow-list", "The command begins with a listed prefix.")
    if options.approvals == "deny":
        return automatic_answer(approval, "deny", "policy", "The session denies all approvals.")
    return None
