"""Gives Codex a link to a workspace whose own path it cannot use.

Codex reads the path as a URL, which drops tabs and line breaks, and would work in another folder or in none.
"""

import contextlib
import hashlib
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError

LINK_ADVICE = "The workspace's real path does not work in `workdir` or in a patch. Use relative paths there."
_DROPPED = frozenset("\t\n\r")


def choose_cwd(workspace: Path, links: Path) -> Path:
    """Return the workspace, or else the path in `links` at which `create_link` will lead to it."""
    if _DROPPED.isdisjoint(str(workspace)):
        return workspace
    if not _DROPPED.isdisjoint(str(links)):
        detail = (
            f"Codex cannot work in {str(workspace)!r}: that and {str(links)!r} have a tab or a line break."
        )
        raise TurnkeeperError.of("workspace_invalid", detail, hint="Rename one of them.")
    return links / f"workspace-{hashlib.sha256(bytes(workspace)).hexdigest()[:32]}"


def create_link(cwd: Path, workspace: Path) -> None:
    if cwd != workspace:
        cwd.parent.parent.mkdir(parents=True, exist_ok=True)
        # As for skills, which may share it.
        cwd.parent.mkdir(mode=0o300, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            cwd.symlink_to(workspace)
