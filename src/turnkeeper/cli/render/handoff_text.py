"""What the handoff commands say to a person."""

from collections.abc import Iterator

from turnkeeper.api.handoff import CheckResult, Contents, Resumed, Summary
from turnkeeper.cli.output import quote_for_shell, shorten_to_line
from turnkeeper.formatting import format_size, pluralize
from turnkeeper.workspace.clones.empty import EMPTY_SOURCE

_LINES_OF_A_FAILURE = 10


def _escape_path(path: str) -> str:
    return path.replace("\n", "\\n")


def _describe_base(commit: str) -> str:
    if commit == EMPTY_SOURCE.commit:
        return f"an empty workspace: resume it with --repository {EMPTY_SOURCE.repository}"
    return f"a clone that has {commit[:12]}"


def _describe_work(contents: Contents) -> str:
    paths = len({change.path for change in contents.changes})
    if not contents.repository:
        return f"{pluralize(paths, 'file')} of a folder that is not a repository"
    place = contents.branch or "a detached HEAD"
    return f"{pluralize(len(contents.commits), 'commit')} and {pluralize(paths, 'changed path')} on {place}"


def _describe_check(label: str, check: CheckResult | None, *, output: bool = True) -> Iterator[str]:
    if check:
        yield f"  {label:<13}{shorten_to_line(check.command)}: {check.outcome}"
        if output and check.exit_code != 0:
            yield from (f"    {line}" for line in check.output_tail.splitlines()[-_LINES_OF_A_FAILURE:])


def format_summary(heading: str, summary: Summary, *, every_path: bool = False) -> str:
    contents = summary.contents
    turns = (
        pluralize(contents.session.turns, "turn") if contents.session and contents.history else "not included"
    )
    lines = [
        f"{heading} ({format_size(summary.unpacked_bytes)} unpacked)",
        f"  work         {_describe_work(contents)}",
        *(f"  needs        {_describe_base(base)}" for base in contents.bases),
        f"  conversation {turns}",
        *_describe_check("check", contents.check),
    ]
    if every_path:
        lines += [f"  commit       {commit.id[:12]} {commit.subject}" for commit in contents.commits]
        lines += [
            f"  {change.status} {change.author:<10}{_escape_path(change.path)}" for change in contents.changes
        ]
        lines += [f"  left out     {_escape_path(item.path)} ({item.reason})" for item in contents.left_out]
    elif contents.left_out:
        lines.append(f"  left out     {pluralize(len(contents.left_out), 'path')}, which HANDOFF.md names")
    lines += [f"  STOPPED BY   {_escape_path(item.path)} ({item.reason})" for item in summary.secrets]
    if summary.secrets:
        lines.append("Leave each likely secret behind with --exclude PATH, or send it with --include PATH.")
    return "\n".join(lines)


def format_resumed(resumed: Resumed) -> str:
    session = resumed.session
    lines = [
        f"Resumed in {session.workspace}",
        f"  work         {_describe_work(resumed.contents)}",
        f"  thread       {'the same' if resumed.same_thread else 'new, from HANDOFF.md'}",
        *_describe_check("check there", resumed.contents.check, output=False),
        *_describe_check("check here", resumed.check),
        *(
            f"  warning      git status shows {_escape_path(path)} otherwise here"
            for path in resumed.status_differs
        ),
        f"Continue with: turnkeeper run -s {quote_for_shell(session.name or session.id)} …",
    ]
    return "\n".join(lines)
