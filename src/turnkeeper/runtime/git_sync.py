"""Syncs the git folder that a session has in its sandbox with the one outside. Calls block."""

import logging

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.binary import find_codex
from turnkeeper.codex.trusted_path import bwrap_of
from turnkeeper.journal import decisions as d
from turnkeeper.settings import Settings
from turnkeeper.workspace.git import printable
from turnkeeper.workspace.private_git.folder import PrivateGit
from turnkeeper.workspace.private_git.syncing import sync

log = logging.getLogger(__name__)


def sync_git(settings: Settings, session_id: str) -> str:
    """Bring the session's commits and index out, and the user's in. Returns why a branch could not move.

    If neither side has changed, or the session has no such folder, it runs no git.
    """
    private = PrivateGit(settings.session_folder(session_id))
    if not private.needs_sync():
        return ""
    try:
        return sync(private, bwrap_of(find_codex(None)))
    except (TurnkeeperError, OSError) as error:
        cause = error.problem.detail if isinstance(error, TurnkeeperError) else printable(str(error))
        detail = f"The session's latest commits and index could not be brought out of its sandbox. {cause}"
        hint = "Have a turn mend its repository; `git fsck` there may show how."
        raise TurnkeeperError.of("git_failed", detail, hint=hint) from error


def sync_git_or_warn(settings: Settings, session_id: str, turn_id: str | None = None) -> list[d.Noted]:
    """Sync, and return a notice of what went wrong, for the user and the agent."""
    try:
        code = "branch_held"
        message = sync_git(settings, session_id)
    except TurnkeeperError as error:
        log.warning("git was not synced: %s", error, extra={"session_id": session_id})
        code = "git_sync_failed"
        message = error.problem.detail
    return [d.notice(code, message, turn_id=turn_id, tell=message)] if message else []
