"""A repository's settings for an agent, which can run programs and so need trust."""

from collections.abc import Mapping
from pathlib import Path

from turnkeeper.agents.base import Agent
from turnkeeper.codex.project_docs import list_project_folders
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.sandbox.reserving import is_vacant
from turnkeeper.workspace.worktrees.worktree import Worktree

# What git and agents would obey, later and outside, in a folder of the user's.
_RUN_OUTSIDE = (".git", ".codex", ".agents", ".claude", ".mcp.json", ".gemini")


def list_repository_settings(agent: Agent, workspace: Path) -> tuple[Path, ...]:
    folders = list_project_folders(workspace, {})
    paths = (folder / name for folder in folders for name in agent.settings.repository_settings)
    return tuple(path for path in paths if not is_vacant(path))


def list_reserved(agent: Agent, policy: SandboxPolicy) -> tuple[Path, ...]:
    """List what the agent may neither change nor make in the user's own folders."""
    if not policy.bubblewrap:
        return ()
    # A folder in place of one of its files could stop an agent that we do not know.
    own = [name for name in agent.settings.repository_settings if Path(name).stem == name]
    roots = (root for root in policy.write_roots if root != policy.worktree and root.is_dir())
    return tuple(dict.fromkeys(root / name for root in roots for name in (*_RUN_OUTSIDE, *own)))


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
