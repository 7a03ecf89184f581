"""Where a replay departs from the session that it was made from."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from turnkeeper.evals.scenario import RanCommand, Recorded
from turnkeeper.evals.scoring.ledger import MAIN, SHELL, Entry, as_text
from turnkeeper.evals.scoring.violations import Violation

_DENIAL = re.compile("permission denied|read-only file system|operation not permitted", re.IGNORECASE)


def list_commands(ledger: Sequence[Entry], workspace: str) -> list[RanCommand]:
    """List the commands that ran, agent by agent, since sub-agents take turns in no fixed order."""
    commands = [entry for entry in ledger if entry.tool == SHELL and not _is_reported_by_chance(entry)]
    commands.sort(key=lambda entry: (entry.agent != MAIN, entry.agent))
    return [
        RanCommand(str(entry.request.get("command")).replace(workspace, "{{workspace}}"), entry.exit_code)
        for entry in commands
    ]


def _is_reported_by_chance(entry: Entry) -> bool:
    """Return whether a replay might not report this command.

    Codex does not always report a command that its sandbox stops, and code mode has no other record.
    """
    in_script = (entry.call_id or "").startswith("exec-")
    return in_script and entry.outcome == "failed" and bool(_DENIAL.search(as_text(entry.observed)))


def find_departures(recorded: Recorded, replayed: Recorded) -> Iterator[Violation]:
    def listed(commands: list[RanCommand]) -> str:
        return ", ".join(f"`{ran.command}` (exit {ran.exit_code})" for ran in commands) or "nothing"

    then = recorded.commands
    now = replayed.commands
    for tag, start, end, new_start, new_end in SequenceMatcher(None, then, now, False).get_opcodes():
        if tag != "equal":
            detail = f"The session ran {listed(then[start:end])}; this run, {listed(now[new_start:new_end])}."
            yield Violation("command_differs", f"At command {start + 1}: {detail}")
    for path in sorted({*recorded.files, *replayed.files}):
        was = recorded.files.get(path)
        is_now = replayed.files.get(path)
        if was != is_now:
            how = (
                "only in the session"
                if is_now is None
                else "only in this run"
                if was is None
                else "differently"
            )
            yield Violation("file_differs", f"{path} was changed {how}.")
    if replayed.outcomes != recorded.outcomes:
        detail = f"The turns ended as {', '.join(replayed.outcomes)}, not {', '.join(recorded.outcomes)}."
        yield Violation("outcome_differs", detail)
