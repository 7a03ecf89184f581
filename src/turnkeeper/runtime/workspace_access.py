"""Which of a workspace's files the server may read and write for a caller."""

from dataclasses import replace
from pathlib import Path

from turnkeeper.api.options import Options
from turnkeeper.codex.launch import plan_sandbox
from turnkeeper.settings import Settings
from turnkeeper.workspace.transfers import WorkspaceFiles


def plan_access(settings: Settings, session_id: str, workspace: Path, options: Options) -> WorkspaceFiles:
    """Close what the session's sandbox would hide or protect, even if it has full access. It blocks."""
    if workspace.is_relative_to(settings.sessions):
        return WorkspaceFiles(workspace)

    def select_inside(paths: tuple[Path, ...]) -> tuple[Path, ...]:
        return tuple(real for path in paths if (real := path.resolve()).is_relative_to(workspace))

    # A workspace such as the home folder holds keys, logins and our own data.
    policy = plan_sandbox(settings, session_id, workspace, options)
    reading = replace(policy, permissions="read-only", hidden=select_inside(policy.hidden))
    reading = replace(reading, readable=select_inside(policy.readable))
    writing = replace(reading, hidden=(*reading.hidden, *select_inside(policy.protected)), readable=())
    return WorkspaceFiles(workspace, reading.may_read, writing.may_read)
