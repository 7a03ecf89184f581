"""What a repository offers an agent: settings, which can run programs and so need trust, and instructions."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from turnkeeper.agents.base import Agent
from turnkeeper.codex.project_docs import MAX_BYTES, list_project_folders, read_as_session
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.workspace.worktrees.worktree import Worktree


def list_repository_settings(agent: Agent, workspace: Path) -> tuple[Path, ...]:
    folders = list_project_folders(workspace, {})
    paths = (folder / name for folder in folders for name in agent.settings.repository_settings)
    return tuple(filter(os.path.lexists, paths))


def find_users_checkout(policy: SandboxPolicy, session_folder: Path) -> Path | None:
    """Return the top of the user's repository that a session works on. A clone has none."""
    if policy.worktree is None:
        return list_project_folders(policy.workspace, {})[0]
    worktree = Worktree.of(session_folder)
    return worktree.checkout if worktree else None


def is_trusted(agent: Agent, checkout: Path | None, shell: Mapping[str, str]) -> bool:
    if checkout is None:
        return False
    return checkout in map(Path.resolve, map(Path, agent.settings.trusted)) or agent.read_trust(
        checkout, shell
    )


def read_instructions(policy: SandboxPolicy, names: tuple[str, ...]) -> Iterator[str]:
    """Read the first of these files in each folder, from the repository's top down to the workspace."""
    for folder in list_project_folders(policy.workspace, {}):
        if path := next((folder / name for name in names if os.path.isfile(folder / name)), None):
            with contextlib.suppress(OSError):
                yield read_as_session(path, MAX_BYTES, policy).decode(errors="replace")
