"""A repository's settings for an agent, which can run programs and so need trust."""

import os
from collections.abc import Mapping
from pathlib import Path

from turnkeeper.agents.base import Agent
from turnkeeper.codex.project_docs import list_project_folders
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
    listed = (Path(folder).resolve() for folder in agent.settings.trusted)
    return checkout in listed or agent.read_trust(checkout, shell)
