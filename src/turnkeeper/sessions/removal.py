"""Removes a session's journal and files, keeping in the trash what only they hold."""

import asyncio
import time
from pathlib import Path

from sqlalchemy import Connection

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.git_sync import sync_git_or_warn
from turnkeeper.runtime.trash_store import cause_of
from turnkeeper.store.outbox import count_unpublished
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.committed import committed_entries, list_stashes
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.trash.entries import Cause, Trash
from turnkeeper.workspace.trash.removing import Commits, move_to_trash, trash_originals
from turnkeeper.workspace.worktrees.worktree import Worktree

# Closing a session adds records, so there are nearly always a few to wait for.
PATIENCE_SECONDS = 10
_KAFKA_IS_OFF = "Restart the server with TURNKEEPER_KAFKA_BROKERS set, or give them up with `rm --force`."


async def erase_journal(rt: Storage, session_id: str, *, force: bool = False) -> None:
    """Delete a journal once Kafka has it. `force` gives records up only if publishing is off."""
    publishing = bool(rt.settings.kafka_brokers)

    def require_published(connection: Connection) -> None:
        if (publishing or not force) and (
            count := count_unpublished(connection, session_id, publishing=publishing)
        ):
            detail = f"The session is closed, and is kept until Kafka has its last {count:,} records."
            raise TurnkeeperError.of("unpublished", detail, hint=None if publishing else _KAFKA_IS_OFF)

    deadline = time.monotonic() + (min(PATIENCE_SECONDS, rt.settings.request_timeout) if publishing else 0)
    while True:
        try:
            return await rt.journal.remove(session_id, require_published)
        except TurnkeeperError as error:
            if error.code != "unpublished" or time.monotonic() >= deadline:
                raise
        await asyncio.sleep(0.1)


_HOW_TO_GO_ON = "Remove the cause and try again, or delete it for good with `rm --force --purge`."


async def trash_files(rt: Storage, session: StoredSession, operation: str) -> None:
    """Empty a closed session's folder of work. If that cannot be kept, it stays."""
    cause = cause_of(operation, session)
    trash = rt.trash.local
    try:
        if session.source is None:
            await in_thread(sync_git_or_warn, rt.settings, session.id)
            await in_thread(trash_folder, trash, cause, rt.settings.session_folder(session.id))
        elif await rt.clones.has_files(session):
            async with rt.clones.opened(session, changing=True):
                await in_thread(trash_clone, trash, cause, Path(session.workspace))
    except (OSError, RecursionError) as error:
        reason = printable(str(error)) if isinstance(error, OSError) else "Its folders are nested too deeply."
        detail = f"The work of {session.name or session.id} cannot go to the trash: {reason}"
        raise TurnkeeperError.of("files_unwritable", detail, hint=_HOW_TO_GO_ON) from error
    await rt.trash.save()


def trash_folder(trash: Trash, cause: Cause, session_folder: Path) -> None:
    """Remove a session's worktree, if it has one, and then its checkpoints. It blocks."""
    store = Checkpoints(session_folder)
    worktree = Worktree.of(session_folder, even_if_removed=True)
    if worktree and not worktree.plan.removed:
        worktree.remove(trash, cause)
    if store.exists:
        try:
            trash_originals(trash, cause, store, worktree.checkout if worktree else Path(store.scope.root))
        except (TurnkeeperError, ValueError) as error:
            # Checkpoints that cannot be read have nothing to give. A fault such as a full disk may pass.
            if isinstance(error, TurnkeeperError) and not store.is_damaged():
                raise
    store.remove()


def trash_clone(trash: Trash, cause: Cause, root: Path) -> None:
    """Remove a clone. What it started from is in its remote. It blocks."""
    git = Git(root, root / ".git")
    # A bundle holds only what refs lead to, and no ref leads to the older stashes.
    for number, commit in enumerate(list_stashes(git)):
        git.run("update-ref", f"refs/stashes/{number}", commit)
    commits = Commits(git, ["--all", "--not", "--remotes"], root / ".git")
    move_to_trash(trash, cause, root, git, committed_entries(git, "refs/remotes/turnkeeper/start"), commits)
