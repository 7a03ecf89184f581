"""Keeps Codex's command rules from opening the sandbox.

A command that a rule allows gets whatever permissions it asks for, and nobody is asked: the
network, or another session's folder. Rules that forbid or prompt are harmless, and still hold.
"""

import os
import re
from pathlib import Path

from turnkeeper.codex.user_config import UserCodex, list_subtables
from turnkeeper.files import remove_tree, write_private

# For a session with rules that we cannot change: no command can then ask for permissions.
NO_ASKING = ("-c", "features.exec_permission_approvals=false")

SYSTEM_CONFIG = Path("/etc/codex")
# Rules are Starlark programs, which only Codex can read. So each call is sent through this instead.
_GUARD = b"""\
def turnkeeper_rule(pattern, decision = "allow", *more, **named):
    if decision != "allow":
        prefix_rule(pattern, decision, *more, **named)

"""
_RULE = re.compile(rb"\bprefix_rule\b")


def copy_without_allowing(users: Path, target: Path) -> None:
    """Copy the user's command rules, behind a guard that keeps them from allowing anything."""
    remove_tree(target)
    for file in users.glob("*.rules"):
        if file.is_file():
            rules = _RULE.sub(b"turnkeeper_rule", file.read_bytes())
            write_private(target / file.name, _GUARD + rules, durable=False)


def trusts_any_project(user: UserCodex) -> bool:
    """Return whether Codex may load a repository's `.codex` folder."""
    return any(project.get("trust_level") == "trusted" for project in list_subtables(user.config, "projects"))


def has_other_rules(workspace: Path, user: UserCodex) -> bool:
    """Return whether Codex may load rules that are not in its home, and so cannot be changed for it."""
    return any(any(folder.glob("rules/*.rules")) for folder in list_other_config_folders(workspace, user))


def list_other_config_folders(workspace: Path, user: UserCodex) -> list[Path]:
    """Return the folders beside its home from which Codex may load settings."""
    folders = [SYSTEM_CONFIG]
    if trusts_any_project(user):
        for folder in (workspace, *workspace.parents):
            folders.append(folder / ".codex")
            if os.path.isfile(folder / ".git") or os.path.isfile(folder / ".git" / "HEAD"):
                break
    return [folder for folder in folders if folder != user.home]
